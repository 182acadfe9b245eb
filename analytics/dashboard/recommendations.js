// Click rates of the responses that the site showed, and experiments.
"use strict";

const EXPERIMENTS = TRENDS.experiments;
const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

/** Returns a dimension's { label, shown, clicked } rows, summed over the range's periods. */
function getClickRows(dimension, range) {
  const periods = new Set(findPeriods(range).map((period) => period.index));
  const rows = new Map();
  for (const [period, label, shown, clicked] of TRENDS.clickRates[dimension]) {
    if (!periods.has(period)) continue;
    const row = rows.get(label) ?? { label, shown: 0, clicked: 0 };
    rows.set(label, { label, shown: row.shown + shown, clicked: row.clicked + clicked });
  }
  return [...rows.values()];
}

function createClickRateOptions(dimension, column, range, compareRows) {
  const getRate = (row) => row.clicked / row.shown;
  const hasRates = range.minAge <= range.maxAge;
  return {
    ...(hasRates ? getSliceOptions({ range }) : { emptyText: "None for these dates." }),
    title: `Click rate by ${column.toLowerCase()}`,
    columns: [
      { name: column, value: (row) => row.label ?? "(none)" },
      { name: "Shown", value: (row) => row.shown },
      { name: "Clicked", value: (row) => row.clicked },
      { name: "Rate", value: getRate, text: (row) => formatPercent(getRate(row)), bar: true },
    ],
    rows: hasRates ? getClickRows(dimension, range).sort(compareRows) : [],
  };
}

function showClickRates({ minAge, maxAge }) {
  const range = { minAge, maxAge: Math.min(maxAge, DATA.clickRateDays - 1) };
  const hasImpressions = Object.keys(TRENDS.clickRates).length > 0;
  getElement("click-rates").hidden = !hasImpressions;
  getElement("no-impressions").hidden = hasImpressions;
  if (!hasImpressions) return null;
  getElement("click-rate-scope").textContent = [
    minAge <= range.maxAge && `${formatRange(range)}, whatever the filters.`,
    range.maxAge < maxAge && `Rates cover the last ${formatCount(DATA.clickRateDays, "day")}.`,
  ]
    .filter(Boolean)
    .join(" ");
  const compareVersions = (a, b) => (b.label ?? "").localeCompare(a.label ?? "");
  getElement("placement-rates").replaceChildren(
    createTableCard({
      ...createClickRateOptions("placement", "Placement", range, (a, b) => b.shown - a.shown),
      note: "Lists that got a click.",
    }),
  );
  getElement("version-rates").replaceChildren(
    createTableCard({
      ...createClickRateOptions("version", "Model version", range, compareVersions),
      note: "Without searches. Versions ran on different days; an experiment is a fair test.",
    }),
  );
  const card = {
    ...createClickRateOptions("position", "Position", range, (a, b) => a.label - b.label),
    note: "Parts that were clicked, by their position in a list. Without searches.",
    initialRowCount: 0,
  };
  const trace = {
    type: "bar",
    x: card.rows.map((row) => row.label),
    y: card.rows.map((row) => row.clicked / row.shown),
    hovertemplate: "%{y:.1%}<extra></extra>",
  };
  return showChartCard(getElement("position-rates"), card, (chart) =>
    drawChart(chart, [trace], { xaxis: { type: "category" }, yaxis: { tickformat: ".1~%" } }),
  );
}

function createExperimentCard({ number, percent, started, stopped, arms, summary }) {
  const [firstDay, lastDay] = [started, stopped].map((time) => time?.slice(0, 10));
  const dates = stopped
    ? DAY_FORMAT.formatRange(new Date(started), new Date(stopped))
    : `Since ${DAY_FORMAT.format(new Date(started))}`;
  const formatInterval = ({ click_rate: rate }) =>
    rate ? `${formatPercent(rate.low)} to ${formatPercent(rate.high)}` : "–";
  const createRateColumn = (name, key, extra) => ({
    name,
    value: (arm) => arm.click_rate?.[key] ?? null,
    ...extra,
  });
  return createTableCard({
    title: `Experiment ${number}`,
    note: `${dates}, with ${percent}% of the visitors in the treatment, whatever the selection.`,
    scope: { Started: firstDay, Stopped: lastDay },
    chart: arms.length > 0 && createElement("p", { class: "conclusion" }, summary),
    columns: [
      { name: "Arm", value: (arm) => arm.name },
      { name: "Visitors", value: (arm) => arm.visitors },
      { name: "Shown", value: (arm) => arm.impressions },
      { name: "Clicked", value: (arm) => arm.clicks },
      createRateColumn("Rate", "value", {
        text: ({ click_rate: rate }) => (rate ? formatPercent(rate.value) : "–"),
      }),
      createRateColumn("95% interval", "low", { text: formatInterval, only: "page" }),
      createRateColumn("Lower bound", "low", { only: "csv" }),
      createRateColumn("Upper bound", "high", { only: "csv" }),
    ],
    rows: arms,
    emptyText: summary,
  });
}

function showExperiments() {
  getElement("experiments").hidden = !EXPERIMENTS.length;
  getElement("experiments").replaceChildren(...EXPERIMENTS.map(createExperimentCard).reverse());
}
