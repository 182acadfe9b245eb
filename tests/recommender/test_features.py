import pyarrow as pa

from partrec.recommender.model.features import (
    FEATURE_COLUMNS,
    FEATURE_SPECS,
    FeatureVocabulary,
    extract_feature_values,
)


def create_items(**columns):
    [count] = {len(values) for values in columns.values()}
    return pa.table(dict.fromkeys(FEATURE_COLUMNS, pa.nulls(count)) | columns)


def test_features_are_the_path_prefixes_and_part_number_prefixes():
    item = create_items(
        familyPath=["Discrete/Diodes/Zener"], componentNumber=["1N4Ω77A"], maker=[""]
    )
    actual = [values[indices[0]].as_py() for values, indices in extract_feature_values(item)]
    expected = ["Discrete", "Discrete/Diodes", "Discrete/Diodes/Zener", "1N4Ω"]
    assert [value for value in actual if value is not None] == expected


def test_vocabulary_is_per_feature_and_maps_unknown_values_to_zero():
    maker, style = (
        [spec.column for spec in FEATURE_SPECS].index(name) for name in ("maker", "style")
    )
    table = pa.table({"slot": [style, maker], "value": ["0805", "0805"]}, FeatureVocabulary.SCHEMA)
    vocabulary = FeatureVocabulary(table)
    indices = vocabulary.find_indices(
        create_items(maker=["0805", "805", None], style=[None, "0805", ""])
    )
    assert indices[:, [maker, style]].tolist() == [[2, 0], [0, 1], [0, 0]]
    assert vocabulary.get_entry(2) == ("maker", "0805")
