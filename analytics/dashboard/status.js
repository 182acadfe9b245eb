// The status bar: whether the logs, the latest run and the latest model are in order.
"use strict";

const RUN_FAILURE = JSON.parse(getElement("run-failure").textContent);
const STATUS_DAY_COUNT = 28; // older problems are only in the data quality section
const MAX_PAGE_AGE_DAYS = 2;
const MAX_LOG_DELAY_DAYS = 3; // from the start of the latest day to the build

/** Returns the level and the text of the logs' status. */
function getLogStatus() {
  const { quarantinedCount, staleServers } = DATA.quality;
  const rows = SERVER_DAYS.filter((row) => parseAge(row.day) < STATUS_DAY_COUNT);
  const countRows = (predicate) => rows.filter(predicate).length;
  const isUnlogged = (day) => DAYS[parseAge(day)] && !DAYS[parseAge(day)].hasLogs;
  const isMissing = (row) =>
    row.problem === "missing" && !staleServers.includes(row.server) && !isUnlogged(row.day);
  const formatProblems = (problems) =>
    problems
      .filter(([count]) => count)
      .map(([count, noun, state]) => `${formatCount(count, noun)} ${state}`)
      .join(", ");
  const errors = formatProblems([
    [quarantinedCount, "file", "quarantined"],
    [staleServers.length, "server", "silent"],
    [DAYS.slice(0, STATUS_DAY_COUNT).filter((day) => !day.hasLogs).length, "day", "without logs"],
    [countRows(isMissing), "log", "missing"],
    [countRows((row) => row.problem === "partial"), "log", "cut short"],
  ]);
  if (errors) return ["bad", errors];
  const warning = formatProblems([[sum(rows.map((row) => row.rejected)), "record", "rejected"]]);
  if (warning) return ["warning", warning];
  return TRENDS.days ? ["good", "All logs loaded"] : null;
}

/** Returns a warning if the page or its logs are old, since nothing else would show that. */
function getAgeStatus() {
  const buildTime = Date.parse(DATA.built);
  const pageAgeDays = Math.floor((Date.now() - buildTime) / DAY_MS);
  if (pageAgeDays >= MAX_PAGE_AGE_DAYS) return ["warning", `Built ${pageAgeDays} days ago`];
  return buildTime - LATEST_TIME > MAX_LOG_DELAY_DAYS * DAY_MS
    ? ["warning", `No logs after ${DAY_FORMAT.format(LATEST_TIME)}`]
    : null;
}

function showRunFailure({ run, started, status, step }) {
  const outcome = status === "failed" ? "failed" : "was interrupted";
  getElement("run-error").hidden = false;
  getElement("run-error").replaceChildren(
    `Run ${run} of ${formatTime(started)} UTC ${outcome}${step ? ` in step ${step}` : ""}, so the `,
    "data or the model may be out of date. For the cause, see ",
    createElement("code", {}, `partrec runs ${run}`),
    ".",
  );
  return ["bad", `Run ${outcome}${step ? ` in ${step}` : ""}`];
}

function showStatus() {
  const verdict = DATA.verdicts.at(-1)?.verdict;
  // After a failed run, an earlier model's pass would read as that run's.
  const modelStatus = verdict?.blessed
    ? !RUN_FAILURE && ["good", "Newest model passed"]
    : verdict && ["bad", "Newest model refused"];
  const statuses = [
    ["data-quality", getLogStatus()],
    ["data-quality", getAgeStatus()],
    ["run-error", RUN_FAILURE && showRunFailure(RUN_FAILURE)],
    ["model-quality", modelStatus],
  ];
  getElement("status").replaceChildren(
    ...statuses
      .filter(([, status]) => status)
      .map(([section, [level, text]]) =>
        createElement(
          "button",
          { onclick: () => getElement(section).scrollIntoView() },
          createElement("span", { class: level }, "●"),
          text,
        ),
      ),
  );
}
