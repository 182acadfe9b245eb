// Reads aggregates from the embedded tables. A slice is { range, segment, filterValues }.
"use strict";

const SEGMENT_COUNT = Object.values(TRENDS.filters).reduce(
  (n, values) => n * (values.length + 1),
  1,
);
const IS_TRUNCATED = TRENDS.isTruncated;

/** Returns the index of the segment with these filter values; "" matches any value. */
const getSegmentIndex = (filterValues) =>
  Object.entries(TRENDS.filters).reduce(
    (number, [name, values]) =>
      number * (values.length + 1) + values.indexOf(filterValues[name]) + 1,
    0,
  );

/** Returns one stored list, as a map from label to { amount, error }. */
function readList(table, period, segment) {
  let end = 0;
  table.bounds ??= new Map(
    table.views.map((slice, i) => [slice, [end, (end += table.lengths[i])]]),
  );
  table.lists ??= new Map();
  const slice = period.index * SEGMENT_COUNT + segment;
  if (!table.lists.has(slice)) {
    const [start, stop] = table.bounds.get(slice) ?? [0, 0];
    const list = new Map();
    for (let row = start; row < stop; row++) {
      list.set(table.labels[row], { amount: table.amounts[row], error: table.errors[row] ?? 0 });
    }
    table.lists.set(slice, list);
  }
  return table.lists.get(slice);
}

/** Returns each stored `period` that contains the range, and the `others` that complete it. */
const findEnclosures = (range) =>
  PERIODS.filter((period) => containsRange(period, range)).map((period) => ({
    period,
    others: [
      ...findPeriods({ minAge: period.minAge, maxAge: range.minAge - 1 }),
      ...findPeriods({ minAge: range.maxAge + 1, maxAge: period.maxAge }),
    ],
  }));

const sumAmounts = (rows) => sum(rows.map((row) => row?.amount ?? 0));
const getMaxAmount = (row) => (row ? row.amount + row.error : Infinity);

/**
 * Returns a table's labels in a slice, and `getAggregate(label)`. An aggregate's `amount` is null
 * if no period lists it, and a lower bound unless `isExact`. Few visitors can have any number of
 * events, so only an enclosing period bounds a hidden amount: its own, less its other parts.
 */
function aggregateTable(name, { range, segment }) {
  const periods = countLoggedDays(range) ? findPeriods(range) : [];
  const getList = (period) => readList(TRENDS.tables[name], period, segment);
  const lists = periods.map(getList);
  let enclosures;
  function getAggregate(label) {
    const getRow = (period) => getList(period).get(label);
    const rows = lists.map((list) => list.get(label));
    const [amount, maxAmount] = [sumAmounts(rows), sum(rows.map(getMaxAmount))];
    const boundByEnclosure = ({ period, others }) =>
      getMaxAmount(getRow(period)) - sumAmounts(others.map(getRow));
    return {
      amount: amount || null,
      isExact: amount > 0 && amount === maxAmount,
      getUpperBound: () =>
        amount === maxAmount
          ? amount
          : Math.min(maxAmount, ...(enclosures ??= findEnclosures(range)).map(boundByEnclosure)),
    };
  }
  const listLabels = () => lists.flatMap((list) => [...list.keys()]);
  return { listLabels, getAggregate };
}

const getTotal = (name, slice) => aggregateTable(name, slice).getAggregate(0);

/** False if the slice's lists were dropped to limit the page's size. */
function hasLists({ range, segment }) {
  const audience = getTotal("visits", { range: PERIODS.at(-1), segment }).amount;
  const thresholds = TRENDS.leastAudience;
  return !thresholds.length || findPeriods(range).every((x) => audience > thresholds[x.index]);
}

/** Returns the comparison for this slice's lists, or null. */
function getListComparison(slice) {
  const comparison = getComparison(slice.range);
  return comparison && hasLists({ ...slice, range: comparison.range }) ? comparison : null;
}

/**
 * Returns { label, name, current, previous, comparison } rows, in descending order of current
 * amount, for the names that satisfy `isSelected`.
 */
function getRows(table, slice, isSelected = () => true) {
  const { names } = TRENDS.tables[table];
  const comparison = getListComparison(slice);
  const current = aggregateTable(table, slice);
  const previous = comparison && aggregateTable(table, { ...slice, range: comparison.range });
  return [...new Set([...current.listLabels(), ...(previous?.listLabels() ?? [])])]
    .filter((label) => isSelected(names[label], label))
    .map((label) => ({
      label,
      name: names[label],
      current: current.getAggregate(label),
      previous: previous?.getAggregate(label),
      comparison,
    }))
    .sort((a, b) => b.current.amount - a.current.amount || a.label - b.label);
}

const getTopRows = (...args) => getRows(...args).filter((row) => row.current.amount);

/**
 * A conservative Poisson z-score: the lower bound of `high` against the upper bound of `low`, which
 * `scale` adjusts to the coverage of `high`.
 */
function computeZScore(high, low, scale) {
  if (high.amount <= scale * low.amount) return 0;
  const bound = low.getUpperBound();
  return (high.amount - scale * bound) / Math.sqrt(high.amount + scale ** 2 * bound) || 0;
}

/** Returns the change in percent, or null unless both aggregates are exact. */
const computePercentChange = ({ current, previous, comparison }) =>
  current.isExact && previous?.isExact
    ? Math.round(1000 * (current.amount / (comparison.scale * previous.amount) - 1)) / 10 + 0
    : null;
