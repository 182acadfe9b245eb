from tests.catalogue.stores import build_recommender

RESISTOR = {"Resistance": "1kΩ", "Tolerance": "±1%", "Power": "100mW"}
CASES = [
    ({"family": "Multilayer Ceramic Capacitors MLCC - SMD/SMT"}, "ceramic_capacitor"),
    ({"family": "Tantalum - Polymer Capacitors"}, "polymer_tantalum_capacitor"),
    ({"family": "Aluminum - Polymer Capacitors"}, "polymer_capacitor"),
    ({"family": "Ceramic", "familyPath": "Passives/Capacitors/Ceramic"}, "ceramic_capacitor"),
    ({"family": "Capacitors", "parameters": {"Type": "Tantalum"}}, "tantalum_capacitor"),
    ({"family": "Capacitors", "description": "CAP ALUM 10UF 20% 50V"}, "electrolytic_capacitor"),
    ({"family": "Trimmers, Variable Capacitors", "familyPath": "Capacitors"}, None),
    ({"family": "Resistor Networks, Arrays"}, "resistor_array"),
    ({"family": "NTC Thermistors", "familyPath": "Resistors/NTC Thermistors"}, None),
    ({"family": "Digital Potentiometers", "parameters": RESISTOR}, None),
    ({"family": "Crystal Oscillators"}, "oscillator"),
    ({"family": "Crystals", "familyPath": "Resonators, Oscillators/Crystals"}, "crystal"),
    ({"family": "Light Emitting Diodes (LED)"}, "led"),
    ({"family": "LEDs", "parameters": {"Color Temperature": "2700K"}}, "white_led"),
    ({"family": "LED Drivers"}, None),
    ({"family": "Jacks", "description": "RJ45 with LED"}, None),
    ({"family": "Fuseholders", "familyPath": "Fuses/Fuseholders"}, None),
    ({"family": "Gas Discharge Tubes", "familyPath": "TVS, Fuse/Gas Discharge Tubes"}, None),
    ({"family": "Diodes - Rectifiers", "description": "DIODE SCHOTTKY 40V 1A"}, "schottky_diode"),
    ({"family": "Diodes - Zener - Single"}, "zener_diode"),
    ({"family": "Voltage regulator", "familyPath": "Power/Voltage regulator/Buck"}, None),
    ({"description": "IC REG LINEAR 3.3V 800MA"}, "linear_regulator"),
    ({"description": "IC LED DRIVER LINEAR 120MA"}, None),
    ({"parameters": {"Type": "NPN", "Vce": "40V"}}, "bipolar_transistor"),
    ({"parameters": {"Vds": "30V", "Id": "4A"}}, "mosfet"),
    ({"family": "Diodes", "description": "LED RED 2V 20MA"}, "led"),
    ({"family": "Diodes", "description": "TVS DIODE 40V 1A"}, "tvs_diode"),
    ({"family": "Diodes", "description": "PHOTODIODE 940NM"}, None),
    ({"family": "Diodes", "description": "40V 1A", "parameters": {"Type": "Zener"}}, "zener_diode"),
    ({"family": "Transistors", "description": "MOSFET N-CH 60V"}, "mosfet"),
    ({"family": "Transistors", "description": "NPN amplifier"}, "bipolar_transistor"),
    ({"family": "Regulators", "description": "IC REG BUCK 3.3V 1A"}, None),
    ({"family": "Resistors", "description": "NTC thermistor 10k 1%"}, None),
    ({"family": "Resistors", "parameters": RESISTOR | {"Type": "Trimmer"}}, None),
    ({"family": "Resistors", "description": "10k 1% 0603"}, "resistor"),
    ({"family": "Regulators"}, "linear_regulator"),
    ({"parameters": RESISTOR}, "resistor"),
    ({"parameters": RESISTOR | {"Number of Turns": "25"}}, None),
    ({"family": "Others", "parameters": {"Zener Voltage(Nom)": "5.1V"}}, "zener_diode"),
    ({"parameters": {"Voltage": "5V", "Current": "1A"}}, None),
]


def test_each_part_gets_the_rule_of_its_kind(tmp_path):
    parts = [{"componentId": f"part-{index}"} | part for index, (part, _) in enumerate(CASES)]
    catalogue = build_recommender(tmp_path, parts).catalogue
    rows = [catalogue.store.find_rows(part["componentId"])[0] for part in parts]
    names = map(catalogue.alternatives.get_rule_name, rows)
    assert [(part, name) for (part, _), name in zip(CASES, names, strict=True)] == CASES
