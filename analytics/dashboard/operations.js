// The data quality section.
"use strict";

const LOG_PROBLEM_NAMES = {
  rejected: "All rejected",
  quarantined: "Quarantined",
  partial: "Cut short",
  missing: "No log",
};

const createStatusText = (isGood, text) =>
  createElement("span", { class: isGood ? "good" : "bad" }, text);

/** Each server's daily counts, latest first. `state` is undefined if nothing is wrong. */
const SERVER_DAYS = DATA.quality.serverDays
  .map((row) => ({
    ...{ retained: 0, duplicate: 0, rejected: 0, quarantined: 0, mistyped: 0 },
    ...row,
    state:
      LOG_PROBLEM_NAMES[row.problem] ??
      (row.rejected ? "Rejects" : row.mistyped ? "Wrong types" : undefined),
  }))
  .sort((a, b) => b.day.localeCompare(a.day) || a.server.localeCompare(b.server));

/** A range that ends on the latest day also includes later days: outliers or quarantined files. */
function showRecords(range) {
  const isInRange = (age) => age <= range.maxAge && (age >= range.minAge || !range.minAge);
  const rows = SERVER_DAYS.filter((row) => !range || isInRange(parseAge(row.day)));
  const createBarTrace = (name, traceRows, getAmount, color) => ({
    type: "bar",
    width: 0.7 * DAY_MS,
    name: escapePlotlyText(name),
    x: traceRows.map((row) => row.day),
    y: traceRows.map(getAmount),
    marker: { color },
  });
  const servers = [...new Set(rows.map((row) => row.server))].sort();
  const colours = ["#2563eb", "#7aa7ff", "#0d9488", "#6ccfc3", "#7c5ce0", "#b9a6f5"];
  const countDropped = (row) => row.rejected + row.quarantined;
  const traces = [
    ...servers.map((server, i) =>
      createBarTrace(
        server,
        rows.filter((row) => row.server === server),
        (row) => row.retained,
        colours[i % colours.length],
      ),
    ),
    createBarTrace(
      "Rejected or quarantined",
      rows.filter(countDropped),
      countDropped,
      getThemeColour("bad"),
    ),
  ];
  const createColumn = (name, key) => ({ name, value: (row) => row[key] });
  const getState = (row) => row.state ?? (parseAge(row.day) < 0 ? "Not yet complete" : "Whole");
  const robotEventCount = Object.entries(TRENDS.robotEvents)
    .filter(([day]) => !range || isInRange(parseAge(day)))
    .reduce((total, [, eventCount]) => total + eventCount, 0);
  const robotNote = robotEventCount
    ? ` The figures of demand leave out ${formatCount(robotEventCount, "event")} by robots.`
    : "";
  const card = {
    title: "Records by day and server",
    scope: range ? getRangeScope(range) : {},
    note: `In the date range, whatever the filters. The table lists problems first.${robotNote}`,
    columns: [
      createColumn("Day", "day"),
      createColumn("Server", "server"),
      {
        name: "State",
        value: getState,
        text: (row) => createStatusText(!row.state, getState(row)),
      },
      createColumn("Kept", "retained"),
      createColumn("Duplicates", "duplicate"),
      createColumn("Rejected", "rejected"),
      createColumn("Quarantined", "quarantined"),
      createColumn("Mistyped values", "mistyped"),
    ],
    rows: [...rows].sort((a, b) => !a.problem - !b.problem || !a.state - !b.state),
    initialRowCount: 6,
    emptyText: "No logs were read for these days.",
  };
  return showChartCard(getElement("records"), card, (chart) =>
    drawChart(chart, traces, {
      barmode: "stack",
      showlegend: servers.length <= colours.length,
      xaxis: createDayAxis(rows.at(-1).day, rows[0].day),
      yaxis: { hoverformat: "," },
    }),
  );
}

function showQuarantinedFiles() {
  const { quarantinedFiles, quarantinedCount } = DATA.quality;
  getElement("quarantined").hidden = !quarantinedCount;
  getElement("quarantined").replaceChildren(
    createTableCard({
      title: "Files quarantined",
      note:
        quarantinedCount > quarantinedFiles.length &&
        `The newest of ${formatNumber(quarantinedCount)}.`,
      columns: [
        { name: "File", value: (file) => file.name },
        { name: "Reason", value: (file) => file.reason },
      ],
      rows: quarantinedFiles,
    }),
  );
}
