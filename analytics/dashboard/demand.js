// The demand sections: top lists, trends, unmet demand and navigation.
"use strict";

const TOPICS = {
  terms: { title: "Search terms", column: "Term", measure: "Searches" },
  parts: { title: "Parts", column: "Part", measure: "Clicks" },
  families: { title: "Families", column: "Family", measure: "Clicks" },
  makers: { title: "Makers", column: "Maker", measure: "Clicks" },
};
const MIN_Z_SCORE = 2; // standard deviations
const MAX_SERIES = 5;
const MAX_DAILY_RANGE = 35; // days; longer ranges are plotted by week

const normalizeText = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();

/** Returns a predicate for the names that contain `searchText`, or a part with such an id. */
function createNameMatcher(searchText) {
  if (!searchText) return () => true;
  const query = normalizeText(searchText);
  const matchesText = (name) => name.some((text) => text && normalizeText(text).includes(query));
  const partNumbers = new Set(TRENDS.tables.parts.names.filter(matchesText).map(([text]) => text));
  return (name) => matchesText(name) || name.some((text) => partNumbers.has(text));
}

/** Shows the matches in every topic. */
function showMatches(slice, matchesName) {
  getElement("matches").hidden = !slice.searchText;
  if (!slice.searchText) return;
  const rows = Object.entries(TOPICS)
    .flatMap(([topic, { column }]) =>
      getTopRows(topic, slice, matchesName).map((row) => ({ ...row, type: column })),
    )
    .sort((a, b) => b.current.amount - a.current.amount);
  const formatName = ([text, ids]) => (ids ? `${text} (${ids})` : text);
  const limits = [
    `Only names with ${MIN_VISITORS_TEXT} or more in this selection can be found`,
    findPeriods(slice.range).length > 1 && ", within one of the periods that it is summed from",
    IS_TRUNCATED && ", and the page has no room for the least frequent",
  ];
  getElement("matches").replaceChildren(
    createRankingCard(slice, {
      title: "Matches",
      note: `Searches of terms, and clicks on the rest. ${limits.filter(Boolean).join("")}.`,
      names: [createNameColumn("Name", formatName), { name: "Type", value: (row) => row.type }],
      measure: "Count",
      rows,
    }),
  );
}

/** `slice.searchText` restricts the lists to the names that contain it. */
function showDemand(slice, topic) {
  const matchesName = createNameMatcher(slice.searchText);
  showMatches(slice, matchesName);
  showUnmetDemand(slice, matchesName);

  const { title, column, measure } = TOPICS[topic];
  const noun = title.toLowerCase();
  const idColumn = { ...createNameColumn("Id", ([number, ids]) => ids ?? number), only: "csv" };
  const names = [createNameColumn(column), ...(topic === "parts" ? [idColumn] : [])];
  const rows = getRows(topic, slice, matchesName);
  const topRows = rows.filter((row) => row.current.amount);
  const comparison = getListComparison(slice);

  function createTrendCard(direction, getZScore) {
    const trendingRows = (comparison ? rows : [])
      .map((row) => ({ ...row, zScore: getZScore(row) }))
      .filter((row) => row.zScore >= MIN_Z_SCORE);
    return createSliceCard(slice, {
      title: `${direction} ${noun}`,
      columns: [
        ...names,
        ...createAmountColumns("Before", "previous"),
        ...createAmountColumns("Now", "current"),
        ...createChangeColumns(),
      ],
      rows: trendingRows.sort((a, b) => b.zScore - a.zScore),
      emptyText: comparison
        ? `Nothing listed is clearly ${direction.toLowerCase()}.`
        : "There is no earlier period to compare with.",
    });
  }

  getElement("rankings").replaceChildren(
    createRankingCard(slice, { title: `Top ${noun}`, names, measure, rows: topRows }),
    createTrendCard("Rising", (row) => computeZScore(row.current, row.previous, comparison.scale)),
    createTrendCard("Falling", (row) =>
      computeZScore(row.previous, row.current, 1 / comparison.scale),
    ),
  );
  const series = topRows
    .slice(0, MAX_SERIES)
    .map(({ name, label }) => ({ name: name[0], table: topic, label }));
  const step = countDays(slice.range) > MAX_DAILY_RANGE ? 7 : 1;
  const card = {
    title: `Top ${noun} by ${step === 1 ? "day" : "week"}`,
    note: `${measure}${
      step === 1 ? "" : " a day, as each week's mean"
    }. A gap means too few to list.`,
  };
  return Promise.all([
    showNavigation(slice, matchesName),
    showTimeCard(getElement("top-series"), card, series, slice, step),
  ]);
}

function showUnmetDemand(slice, matchesName) {
  const { terms = [], checkedCount } = TRENDS.unmetDemand ?? {};
  const termsByLabel = new Map(terms.map((term) => [term.label, term]));
  const getTerm = (row) => termsByLabel.get(row.label);
  const isSelected = (name, label) => termsByLabel.has(label) && matchesName(name);
  const isPartial = checkedCount < TRENDS.tables.terms.names.length;
  const card = {
    title: "Unmet demand",
    note:
      "Frequent searches that today's catalogue does not match, or matches only without a word." +
      (isPartial ? ` The top ${formatCount(checkedCount, "term")} were checked.` : ""),
    names: [
      createNameColumn("Term"),
      { name: "Unmatched words", value: (row) => getTerm(row).unmatchedWords.join(", ") },
      { name: "Results", value: (row) => (getTerm(row).hasResults ? "For the rest" : "None") },
    ],
    measure: "Searches",
    risingIsGood: false,
    rows: getTopRows("terms", slice, isSelected),
  };
  if (!TRENDS.unmetDemand) {
    card.emptyText = "This needs a catalogue. Set paths.catalogue, and run the pipeline.";
  } else if (checkedCount && !terms.length) {
    card.emptyText = "The catalogue matches every frequent search.";
  }
  getElement("unmet-demand").replaceChildren(createRankingCard(slice, card));
}

function showNavigation(slice, matchesName) {
  const positions = getTopRows("positions", slice).sort((a, b) => a.name[0] - b.name[0]);
  const formatPosition = ([position]) =>
    position < TRENDS.lastPosition ? `${position}` : `${position}+`;
  const container = createElement("div", { id: "positions" });
  getElement("navigation").replaceChildren(
    container,
    createRankingCard(slice, {
      title: "Searches without a click",
      note: "What people looked for and may not have found.",
      names: [createNameColumn("Term")],
      measure: "Searches",
      risingIsGood: false,
      rows: getTopRows("unansweredTerms", slice, matchesName),
    }),
    createSliceCard(slice, {
      title: "Common moves",
      note: "From one part's page to another's.",
      columns: [
        createNameColumn("From"),
        createNameColumn("To", ([, to]) => to),
        ...createAmountColumns("Clicks", "current"),
      ],
      rows: getTopRows("moves", slice, matchesName),
    }),
  );
  const card = {
    ...getSliceOptions({ ...slice, searchText: "" }),
    title: "Click position",
    note: "Clicks by their place in the search results.",
    columns: [
      createNameColumn("Position", formatPosition),
      ...createAmountColumns("Clicks", "current"),
    ],
    rows: positions,
    initialRowCount: 0,
  };
  const trace = {
    type: "bar",
    x: positions.map((row) => formatPosition(row.name)),
    y: positions.map((row) => row.current.amount),
    hovertext: positions.map((row) => `${formatAggregate(row.current)} clicks`),
    hoverinfo: "text",
  };
  return showChartCard(container, card, (chart) =>
    drawChart(chart, [trace], { xaxis: { type: "category" } }),
  );
}
