"""Small catalogues for the tests of alternatives."""

MLCC = {"Capacitance": "10uF", "Voltage Rating": "25V", "Tolerance": "±10%", "Dielectric": "X7R"}


def create_part(part_id, family, parameters, style="0805", **columns):
    stated = {name: value for name, value in parameters.items() if value is not None}
    return {
        "componentId": part_id,
        "family": family,
        "style": style,
        "parameters": stated,
    } | columns


def create_capacitor(part_id, changes=None, **columns):
    return create_part(part_id, "Ceramic Capacitors", MLCC | (changes or {}), **columns)


def find_alternatives(recommender, part_id, **fields):
    return recommender.predict({"similar_to": part_id} | fields).components


def list_ids(recommender, part_id, **fields):
    return [c.componentId for c in find_alternatives(recommender, part_id, **fields)]


def get_matches(recommender, part_id):
    """{id: (grade, {name: (original, value)})}, in rank order."""
    return {
        c.componentId: (c.match.grade, {d.name: (d.original, d.value) for d in c.match.differences})
        for c in find_alternatives(recommender, part_id, k=200)
    }
