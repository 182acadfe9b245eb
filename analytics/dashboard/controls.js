// The date range and filters. The URL fragment stores them, so a selection can be bookmarked.
"use strict";

const PRESETS = { 1: "Last day", 7: "7 days", 28: "28 days", 84: "12 weeks", all: "All" };
const FILTERS = Object.keys(TRENDS.filters);
const readSelection = () => new URLSearchParams(location.hash.slice(1));
let selection = readSelection();

const presets = Object.keys(PRESETS).filter((days) => days === "all" || days < TRENDS.days);
const defaultPreset = [28, 7].find((days) => 2 * days <= TRENDS.days) ?? "all";

function getSelectedRange() {
  const clampAge = (age) => Math.min(Math.max(age, 0), TRENDS.days - 1);
  const ages = ["to", "from"].map((name) => clampAge(parseAge(selection.get(name))));
  if (!ages.some(Number.isNaN)) return { minAge: Math.min(...ages), maxAge: Math.max(...ages) };
  const days = presets.includes(selection.get("days")) ? selection.get("days") : defaultPreset;
  return { minAge: 0, maxAge: days === "all" ? TRENDS.days - 1 : days - 1 };
}

/** With `keepsDateInputs`, the date inputs stay as the user typed them. */
function updateSelection(changes, { keepsDateInputs = false } = {}) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) selection.set(name, value);
    else selection.delete(name);
  }
  // In an iframe, as in Kubeflow's viewer, a bare #fragment resolves against the parent page.
  history.replaceState(null, "", new URL(`#${selection}`, location.href));
  const onlyDemand = Object.keys(changes).every((name) => ["topic", "find"].includes(name));
  if (!onlyDemand && !keepsDateInputs) showDateInputs();
  drawWithBusyState(() => showTrends(onlyDemand));
}

function showDateInputs() {
  const { minAge, maxAge } = getSelectedRange();
  getElement("from").value = formatDay(maxAge);
  getElement("to").value = formatDay(minAge);
  getElement("date-error").textContent = "";
}

/** Applies the date inputs. Every keystroke changes one, so an invalid range changes nothing. */
function selectDates() {
  const [from, to] = [getElement("from").value, getElement("to").value];
  const [maxAge, minAge] = [from, to].map(parseAge);
  let error = "";
  if (Number.isNaN(minAge + maxAge)) error = "Enter both dates.";
  else if (minAge > maxAge) error = "The first date is after the second.";
  else if (maxAge < 0 || minAge >= TRENDS.days)
    error = `The data cover ${formatRange(PERIODS.at(-1))}.`;
  getElement("date-error").textContent = error;
  if (!error) updateSelection({ days: null, from, to }, { keepsDateInputs: true });
}

function loadSelection() {
  selection = readSelection();
  getElement("find").value = selection.get("find") ?? "";
  showDateInputs();
}

function describeRange(range) {
  const comparison = getComparison(range);
  const unloggedCount = countDays(range) - countLoggedDays(range);
  const incompleteCount = listAges(range).filter(
    (age) => DAYS[age].hasLogs && DAYS[age].problems.length,
  ).length;
  const sentences = [
    `${formatRange(range)}${comparison ? `, compared with ${formatRange(comparison.range)}` : ""}.`,
    unloggedCount && `Logs are missing for ${formatCount(unloggedCount, "day")}.`,
    incompleteCount && `Logs are incomplete for ${formatCount(incompleteCount, "day")}.`,
    comparison?.isAdjusted && "≈ marks a change that is adjusted for the logs that a range lacks.",
    !comparison &&
      getPreviousRange(range) &&
      "Too few days have the same logs as in the range before, so there is no comparison.",
    range.minAge === 0 &&
      SERVER_DAYS.some((row) => row.retained && parseAge(row.day) === -1) &&
      "The next day is left out until its logs are complete.",
    findPeriods(range).length > 1 &&
      "This range is summed from shorter periods, so ≥ marks a figure that one of them hides, " +
        "and a list lacks what all of them hide.",
  ];
  return sentences.filter(Boolean).join(" ");
}

function showTrends(onlyDemand = false) {
  const range = getSelectedRange();
  const getFilterValue = (name) =>
    TRENDS.filters[name].find((x) => x === selection.get(name)) ?? "";
  const filterValues = Object.fromEntries(FILTERS.map((name) => [name, getFilterValue(name)]));
  const slice = { range, segment: getSegmentIndex(filterValues), filterValues };
  const topic = Object.hasOwn(TOPICS, selection.get("topic")) ? selection.get("topic") : "terms";
  const preset = countDays(range) === TRENDS.days ? "all" : `${countDays(range)}`;
  setPressedButton("presets", range.minAge === 0 && preset);
  setPressedButton("topics", topic);
  getElement("lists").hidden = !hasLists(slice);
  getElement("no-lists").hidden = hasLists(slice);
  const searchText = (selection.get("find") ?? "").trim();
  const demand = hasLists(slice) && showDemand({ ...slice, searchText }, topic);
  if (onlyDemand) return [demand];

  for (const name of FILTERS) {
    getElement(name).value = filterValues[name];
    getElement(name).classList.toggle("set", filterValues[name] !== "");
  }
  getElement("scope").textContent = describeRange(range);
  return [
    demand,
    showOverview(slice),
    hasLists(slice) && showAudience(slice),
    showClickRates(range),
    showRecords(range),
  ];
}

function setPressedButton(group, value) {
  for (const button of getElement(group).children) {
    button.setAttribute("aria-pressed", button.value === value);
  }
}

async function drawWithBusyState(draw) {
  const main = document.querySelector("main");
  main.setAttribute("aria-busy", true);
  await Promise.all(draw());
  main.setAttribute("aria-busy", false);
}

function setUpControls() {
  const createButton = (value, text, changes) =>
    createElement(
      "button",
      { type: "button", value, onclick: () => updateSelection(changes) },
      text,
    );
  getElement("presets").append(
    ...presets.map((days) => createButton(days, PRESETS[days], { days, from: null, to: null })),
  );
  getElement("topics").append(
    ...Object.entries(TOPICS).map(([topic, { title }]) => createButton(topic, title, { topic })),
  );
  for (const name of ["from", "to"]) {
    const limits = { min: formatDay(TRENDS.days - 1), max: formatDay(0) };
    Object.assign(getElement(name), limits, { onchange: selectDates });
  }
  for (const name of FILTERS) {
    const values = [...TRENDS.filters[name]].sort((a, b) => a.localeCompare(b));
    getElement(name).append(...values.map((value) => createElement("option", { value }, value)));
    getElement(name).hidden = !values.length;
    getElement(name).onchange = () => updateSelection({ [name]: getElement(name).value });
  }
  getElement("find").oninput = () => updateSelection({ find: getElement("find").value });
  getElement("controls").onsubmit = (event) => event.preventDefault();
  loadSelection();
  // A bookmark or an edited URL changes only the fragment, which does not reload the page.
  addEventListener("hashchange", () => {
    loadSelection();
    drawWithBusyState(showTrends);
  });
}

function showMethodology() {
  const paragraphs = [
    `A figure that rests on fewer than ${MIN_VISITORS_TEXT} is not in this ` +
      "page. It shows as – or a gap, and a list may add up to less than its total.",
    "A visitor is a signed-in user, or else a network address or a session. " +
      "A visit is one visitor on one day, as that day's events identify them. " +
      "Days are in UTC. A click is a move to a part's page. Rising and falling mean a change of " +
      `${MIN_Z_SCORE} standard deviations of chance or more, the clearest first.`,
    IS_TRUNCATED &&
      "To keep the page small, lists omit their least frequent rows, most of all for narrow " +
        "filters and for dates other than the presets. ≥ marks a figure that lacks the days on " +
        "which its row was omitted.",
    "Map outlines: Natural Earth.",
  ];
  getElement("method").append(
    ...paragraphs.filter(Boolean).map((text) => createElement("p", {}, text)),
  );
}

function showAllSections() {
  const pendingCharts = TRENDS.days ? showTrends() : [showRecords(null)];
  return [...pendingCharts, showModels()];
}

const coverage = TRENDS.days ? `Data up to ${DAY_FORMAT.format(LATEST_TIME)} · ` : "";
getElement("freshness").textContent = `${coverage}Built ${formatTime(DATA.built)} UTC`;
getElement("controls").hidden = getElement("trends").hidden = !TRENDS.days;
getElement("recommendations").hidden = !TRENDS.days && !EXPERIMENTS.length;
getElement("nothing").hidden = TRENDS.days > 0;
if (TRENDS.days) setUpControls();
showStatus();
showExperiments();
showQuarantinedFiles();
showMethodology();
drawWithBusyState(showAllSections);
matchMedia("(prefers-color-scheme: dark)").onchange = () => drawWithBusyState(showAllSections);
