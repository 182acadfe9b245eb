"""Seeded mutations of the texts that users write for values, packages and search queries."""

_SEED_TEXTS = (
    "100nF|4k7|R47|3V3|±10%|+/-5%|-55℃~+125℃|5Ω@10V,1A, 8Ω@4.5V,1A|0.063W, 1/16W|1,000.5uH|1e-3A"
    '|0.1" (2.54mm)|-20%, +80%|250VAC|100krad(Si)|173~207mcd|50ppm/°C|<1uA|zero ohm|500MA|10 meg'
    "|X7R|N/A|_|0603|SOT-23-5|SOIC-8_3.9x4.9mm_P1.27mm|Resistor_SMD:R_0402_1005Metric|CAPC1608X90N"
    "|QFN-32-EP(5x5)|TO-220AB|SMD,D6.3xL5.4mm|1608 metric|10uF/25V|100n-16V|104 C_0603|8 XTAL"
    "|LM358DR|CC0603KRX7R8BB104|STM32F072xx|yageo ceramic capacitor|rad hard mosfet 30V"
).split("|")
_FRAGMENTS = [
    *"0019..,,/--+±~@()[]:;_*?\\\"'   eExXmMkKuµμnpRVFAWΩΩ%℃°²¼٣①ßİﬃ㎌插\u0301\u200b\u00a0\0\t\n",
    *("\U0001f50c", "e99", "e-99", "9" * 30, " to ", "AC", "Hz", "mm", "metric", "nan", "inf"),
]


def generate_text(rng):
    """One of _SEED_TEXTS after a few insertions, deletions, repetitions and splices."""
    text = rng.choice(_SEED_TEXTS)
    for _ in range(rng.randrange(5)):
        start = rng.randint(0, len(text))
        end = start + rng.choice((0, 0, 1, 2, 5, len(text)))
        replacements = (
            "",
            rng.choice(_FRAGMENTS),
            rng.choice(_FRAGMENTS),
            rng.choice(("", " ")) + rng.choice(_SEED_TEXTS),
            text[start:end] * rng.choice((2, 9)),
        )
        text = text[:start] + rng.choice(replacements) + text[end:]
    return text
