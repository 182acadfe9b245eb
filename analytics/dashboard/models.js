// The model quality section: validation results by run.
"use strict";

const TIME_FORMAT = new Intl.DateTimeFormat("en-GB", {
  dateStyle: "medium",
  timeStyle: "short",
  timeZone: "UTC",
});

const formatTime = (time) => TIME_FORMAT.format(new Date(time));

function showModels() {
  const runs = DATA.verdicts;
  const models = { candidate: "New model", live: "Live model", popularity: "Popularity" };
  const getNdcg = (run, model) => run.metrics.overall[model]?.ndcg;
  const formatOutcome = ({ verdict }) => (verdict.blessed ? "Passed" : "Refused");
  const formatSentence = (text) => text[0].toUpperCase() + text.slice(1).replace(/\.?$/, ".");
  const listReasons = ({ verdict }) =>
    [
      ...verdict.reasons,
      ...verdict.overrides.map((o) => `overridden by ${o}`),
      ...verdict.notes,
    ].map(formatSentence);
  const createScoreColumn = (name, getScore, only) => ({
    name,
    value: (run) => getScore(run) ?? null,
    text: (run) => getScore(run)?.toFixed(3) ?? "–",
    only,
  });

  function createReasonList(run) {
    const { blessed, reasons: failures } = run.verdict;
    const details = listReasons(run).map((text) => createElement("li", {}, text));
    const summary = blessed ? "No fault found" : formatCount(failures.length, "fault");
    const open = !blessed || run === runs.at(-1);
    return createElement(
      "details",
      { open },
      createElement("summary", {}, summary),
      createElement("ul", {}, details),
    );
  }

  const traces = Object.entries(models).map(([model, name]) => ({
    name,
    mode: "lines+markers",
    x: runs.map((run, i) => i),
    y: runs.map((run) => getNdcg(run, model)?.value ?? null),
    marker: { size: 7 },
  }));
  const createErrorGetter = (end) => (run) =>
    Math.abs(getNdcg(run, "candidate")?.[end] - getNdcg(run, "candidate")?.value);
  Object.assign(traces[0], {
    error_y: {
      array: runs.map(createErrorGetter("high")),
      arrayminus: runs.map(createErrorGetter("low")),
      thickness: 1,
    },
    marker: {
      size: 9,
      symbol: runs.map((run) => (run.verdict.blessed ? "circle" : "x")),
      color: runs.map((run) => (run.verdict.blessed ? PALETTE[0] : getThemeColour("bad"))),
    },
  });
  const step = Math.ceil(runs.length / Math.floor(innerWidth / 130));
  const ticks = runs.map((run, i) => i).filter((i) => (runs.length - 1 - i) % step === 0);
  const xaxis = {
    range: [-0.5, runs.length - 0.5],
    tickvals: ticks,
    ticktext: ticks.map((i) => formatTime(runs[i].time).replace(", ", "<br>")),
  };
  const card = {
    title: "Models by run",
    note:
      "NDCG: how high the part that a visitor went to next was recommended, from 0 to 1. " +
      "Whiskers are 95% intervals. A refused model does not go live.",
    columns: [
      { name: "Run (UTC)", value: (run) => run.time, text: (run) => formatTime(run.time) },
      { name: "Version", value: (run) => run.verdict.version, only: "csv" },
      {
        name: "Verdict",
        value: formatOutcome,
        text: (run) => createStatusText(run.verdict.blessed, formatOutcome(run)),
      },
      { name: "List length", value: (run) => run.metrics.k, only: "csv" },
      ...Object.entries(models).map(([m, name]) =>
        createScoreColumn(name, (run) => getNdcg(run, m)?.value),
      ),
      createScoreColumn("Recall", (run) => run.metrics.overall.candidate?.recall.value, "csv"),
      { name: "Cases", value: (run) => run.metrics.overall.cases },
      {
        name: "The gate's reasons",
        value: (run) => listReasons(run).join(" "),
        text: createReasonList,
      },
    ],
    rows: [...runs].reverse(),
    initialRowCount: 5,
    emptyText: "No model has been judged yet.",
  };
  return showChartCard(getElement("models"), card, (chart) =>
    drawChart(chart, traces, { xaxis, yaxis: { hoverformat: ".3f" }, hovermode: "closest" }),
  );
}
