// The overview: the totals of a slice, and their daily series.
"use strict";

function showOverview(slice) {
  const comparison = getComparison(slice.range);
  const slices = [slice, comparison && { ...slice, range: comparison.range }];
  const noLogsText = !countLoggedDays(slice.range) && "No logs";
  const createTile = (title, text, change, note) =>
    createElement(
      "section",
      { class: "card", "aria-label": title },
      createElement("h3", {}, title),
      createElement("strong", {}, text),
      createElement("p", { class: "note" }, change, change ? " on the range before" : note),
    );

  function createCountTile(title, table) {
    const [current, previous] = slices.map((candidate) => candidate && getTotal(table, candidate));
    const change = computePercentChange({ current, previous, comparison });
    return createTile(
      title,
      formatAggregate(current),
      formatChange(change, { ...comparison }),
      current.amount === null && (noLogsText || "Too few visitors"),
    );
  }

  function createClickRateTile() {
    const [current, previous] = slices.map((candidate) => {
      const [searches, unanswered] = ["searches", "unanswered"].map(
        (name) => candidate && getTotal(name, candidate),
      );
      return searches?.isExact && searches.amount && unanswered.isExact
        ? 100 - (100 * unanswered.amount) / searches.amount
        : null;
    });
    const points =
      current === null || previous === null ? null : Math.round(10 * (current - previous)) / 10;
    const text = current === null ? "–" : `${current.toFixed(1)}%`;
    const note = current === null && (noLogsText || "Too few without one to show");
    return createTile(
      "Searches with a click",
      text,
      formatChange(points, { unit: " points" }),
      note,
    );
  }

  // Distinct visitors do not add up across days.
  const visitsTitle = countDays(slice.range) > 1 ? "Visits (daily visitors, summed)" : "Visitors";
  getElement("tiles").replaceChildren(
    createCountTile("Searches", "searches"),
    createCountTile(visitsTitle, "visits"),
    createCountTile("Clicks on parts", "clicks"),
    createClickRateTile(),
  );
  const series = [
    { name: "Searches", table: "searches" },
    { name: "Visitors", table: "visits" },
    { name: "Clicks", table: "clicks" },
  ];
  return showTimeCard(getElement("activity"), { title: "Activity by day" }, series, slice);
}
