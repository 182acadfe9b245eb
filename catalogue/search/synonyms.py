"""Engineers' names for kinds of part and for makers, and the words that catalogues use instead."""

from .term_keys import RADIATION_WORD, list_words, singularize_word

# Names, separated by spaces: the phrases that they stand for. A name is written
# without its own spaces or punctuation. It matches itself only if it is among its phrases.
_KIND_SYNONYMS = {
    "cap capa": "capacitor",
    "res": "resistor",
    "ind": "inductor",
    "coil choke": "inductor | coil | choke",
    "mlcc": "mlcc | ceramic capacitor",
    "ecap elco elko": "electrolytic capacitor",
    "elec": "electrolytic | elec",
    "tant": "tantalum | tant",
    "supercap": "supercapacitor | super capacitor | double layer capacitor",
    "pot trimpot": "potentiometer | trimmer",
    "shunt": "shunt | current sense resistor",
    "xtal quartz": "crystal",
    "osc xo": "oscillator",
    "fb ferrite": "ferrite bead | ferrite",
    "polyfuse polyswitch pptc": "resettable fuse | pptc",
    "mov": "varistor",
    "ldo": "ldo | low dropout | low drop out | linear regulator",
    "reg vreg": "regulator",
    "vref": "voltage reference",
    "dcdc smps": "dcdc | dc converter | switching regulator",
    "fet": "mosfet | fet | jfet",
    "mosfet mos": "mosfet",
    "nchannel nch nmos nfet nmosfet": "nchannel | nch | nmos",
    "pchannel pch pmos pfet pmosfet": "pchannel | pch | pmos",
    "bjt": "bjt | bipolar transistor",
    "scr": "scr | thyristor",
    "tvs": "tvs | transient voltage suppressor",
    "led": "led | led indication | light emitting diode",
    "opamp": "opamp | op amp | operational amplifier",
    "inamp": "instrumentation amplifier | instrumentation amp",
    "amp": "amplifier | amp",
    "opto optocoupler optoisolator photocoupler": "optocoupler | optoisolator | photocoupler",
    "mcu micro uc microcontroller": "microcontroller | mcu",
    "adc": "adc | analog to digital",
    "dac": "dac | digital to analog",
    "rtc": "rtc | real time clock",
    "mux": "multiplexer | mux",
    "xcvr": "transceiver",
    "xfmr": "transformer",
    "conn": "connector",
    "hdr": "header",
    "usbc typec": "typec | usbc",
    "sw": "switch",
    "button pushbutton": "pushbutton | push button | tactile switch | button",
    "ic": "ic | ics",
    "smd smt": "smd | smt | surface mount",
    "tht throughhole": "through hole | tht",
    "np0 npo c0g cog": "c0g | np0 | npo | cog",
    "aluminium aluminum": "aluminum | aluminium",
    "radhard radhardened radiationhardened radiationhard radtolerant radiationtolerant": (
        f"{RADIATION_WORD} | rad hard | rad tolerant | radiation hardened | radiation tolerant"
    ),
    "hirel spacegrade spacequalified": "qualified | hirel | space grade",
}
_MAKER_SYNONYMS = {
    "ti": "texas instruments | ti",
    "st stm stmicro": "stmicroelectronics | st",
    "adi": "analog devices | adi",
    "lineartech": "linear technology",
    "onsemi onsemiconductor": "onsemi | on semiconductor | on semicon",
    "mchp": "microchip",
    "silab": "silicon labs | silicon laboratories",
    "ir": "international rectifier | ir",
    "aos": "alpha omega | aos",
    "mps": "monolithic power | mps",
    "te tyco": "te connectivity | tyco",
    "semco": "samsung electro",
    "we wurth wuerth würth": "wurth | würth | wuerth",
    "diodesinc": "diodes incorporated | diodes inc",
}

SYNONYMS = {
    singularize_word(name): {phrase: list_words(phrase) for phrase in phrases.split(" | ")}
    for names, phrases in (_KIND_SYNONYMS | _MAKER_SYNONYMS).items()
    for name in names.split()
}
# For a catalogue that has none of a name's phrases.
BROADER_TERMS = {"ldo": {"regulator": ["regulator"]}}
STOP_WORDS = frozenset("a an and for in of or the to with".split())
