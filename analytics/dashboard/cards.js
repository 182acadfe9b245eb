// The columns and cards that several sections share.
"use strict";

const MIN_VISITORS_TEXT = formatCount(DATA.minVisitors, "visitor");
const FILTER_NAMES = { country: "Country", quality: "Quality level", satellite: "Satellite type" };

const getRangeScope = ({ minAge, maxAge }) => ({
  "Range start": formatDay(maxAge),
  "Range end": formatDay(minAge),
});

/** Explains why a list is empty. A range of several periods can hide rows with enough visitors. */
function explainEmptyList(range) {
  if (!countLoggedDays(range)) return "There are no logs for these days.";
  if (findPeriods(range).length === 1) {
    const condition = IS_TRUNCATED ? " and is frequent enough to be kept" : "";
    return `Nothing here has ${MIN_VISITORS_TEXT} or more${condition}.`;
  }
  const period = findEnclosingPeriod(range);
  const onclick = () =>
    updateSelection({ days: null, from: formatDay(period.maxAge), to: formatDay(period.minAge) });
  return [
    "These dates are summed from shorter periods, each of which hides its small figures. ",
    createElement("button", { class: "quiet", onclick }, `Show ${formatRange(period)}`),
  ];
}

/** Returns the options that every card of a slice has. */
function getSliceOptions({ range, filterValues = {}, searchText }) {
  const filters = Object.entries(filterValues).map(([name, value]) => [
    `${FILTER_NAMES[name]} filter`,
    value,
  ]);
  return {
    scope: { ...getRangeScope(range), ...Object.fromEntries(filters), Find: searchText },
    emptyText:
      searchText && countLoggedDays(range)
        ? `Nothing listed here has “${searchText}”.`
        : explainEmptyList(range),
  };
}

const createSliceCard = (slice, card) => createTableCard({ ...getSliceOptions(slice), ...card });

const formatAggregate = ({ amount, isExact }) =>
  amount === null ? "–" : `${isExact ? "" : "≥ "}${formatNumber(amount)}`;

function formatChange(change, { unit = "%", risingIsGood = true, isAdjusted = false } = {}) {
  if (change === null) return "";
  const size = Math.abs(change) < 10 ? Math.abs(change) : Math.round(Math.abs(change));
  const className = change > 0 === risingIsGood ? "good" : "bad";
  const arrow = change > 0 ? "▲" : "▼";
  const text = `${isAdjusted ? "≈" : ""}${formatNumber(size)}${unit}`;
  return change ? createElement("span", { class: className }, `${arrow} ${text}`) : text;
}

const createNameColumn = (name, formatName = ([text]) => text) => ({
  name,
  value: (row) => formatName(row.name),
});

/** Creates a column for the aggregate `row[key]`, and a CSV column for its `isExact`. */
const createAmountColumns = (name, key, extra = {}) => [
  { name, value: (row) => row[key].amount, text: (row) => formatAggregate(row[key]), ...extra },
  { name: `${name}: exact`, value: (row) => row[key].isExact, only: "csv" },
];

const createChangeColumns = (options) => [
  {
    name: "Change",
    value: computePercentChange,
    text: (row) => formatChange(computePercentChange(row), { ...options, ...row.comparison }),
    only: "page",
  },
  { name: "Change in percent", value: computePercentChange, only: "csv" },
];

/** Creates a ranked list, with each row's bar and its change since the previous range. */
function createRankingCard(slice, { names, measure, risingIsGood, ...card }) {
  const changes = card.rows.some((row) => computePercentChange(row) !== null);
  return createSliceCard(slice, {
    columns: [
      ...names,
      ...createAmountColumns(measure, "current", { bar: true }),
      ...(changes ? createChangeColumns({ risingIsGood }) : []),
    ],
    ...card,
  });
}

const chartElements = {};

/** Shows a chart card in `container`. Its element is reused, so Plotly updates it in place. */
function showChartCard(container, card, drawContent, className = "chart") {
  const chart = (chartElements[container.id] ??= createElement("div", { class: className }));
  container.replaceChildren(createTableCard({ ...card, chart: card.rows.length > 0 && chart }));
  return card.rows.length ? drawContent(chart) : null;
}
