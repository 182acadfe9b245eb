import pytest

from partrec.trainer.loops import plan_fine_tuning, prefetch_batches


@pytest.mark.parametrize(
    ("new_count", "epochs", "expected"),
    [
        (10_000, 5, (3, 10_000)),
        (50_000, 5, (2, 50_000)),
        (200_000, 5, (1, 200_000)),
        (350_000, 3, (1, 800 * 256)),
    ],
)
def test_fine_tuning_adds_at_most_800_steps_to_one_pass(new_count, epochs, expected):
    assert plan_fine_tuning(new_count, epochs, batch_size=256) == expected


@pytest.mark.parametrize("count", [0, 8, 21])
def test_prefetching_yields_every_batch_in_order(count):
    assert list(prefetch_batches(iter(range(count)))) == list(range(count))


def test_prefetching_raises_the_error_of_the_iterator():
    with pytest.raises(ZeroDivisionError):
        list(prefetch_batches(1 / divisor for divisor in (1, 0)))
