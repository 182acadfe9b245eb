// Days, ranges and their logs. A day's age is its distance from the latest day, and a range is
// { minAge, maxAge }.
"use strict";

const TRENDS = DATA.trends;
const DAY_MS = 86_400_000;
const LATEST_TIME = Date.parse(TRENDS.newest);
const DAY_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

const formatDay = (age) => new Date(LATEST_TIME - age * DAY_MS).toISOString().slice(0, 10);
const formatRange = (range) =>
  DAY_FORMAT.formatRange(LATEST_TIME - range.maxAge * DAY_MS, LATEST_TIME - range.minAge * DAY_MS);
const parseAge = (day) => Math.round((LATEST_TIME - Date.parse(day)) / DAY_MS);
const countDays = ({ minAge, maxAge }) => maxAge - minAge + 1;
const listAges = (range) => Array.from({ length: countDays(range) }, (_, i) => range.maxAge - i);
const containsRange = (outer, inner) =>
  outer.minAge <= inner.minAge && inner.maxAge <= outer.maxAge;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The stored periods, shortest first: days, calendar blocks, presets and their comparisons. */
const PERIODS = TRENDS.periods.map(([minAge, maxAge], index) => ({ minAge, maxAge, index }));
const PERIODS_BY_MIN_AGE = Array.from({ length: TRENDS.days }, () => []);
for (const period of PERIODS) PERIODS_BY_MIN_AGE[period.minAge].push(period);

/** By age: whether the day has logs, its event count, and the rows of its incomplete servers. */
const DAYS = Array.from({ length: TRENDS.days }, () => ({ eventCount: 0, problems: [] }));
for (const day of TRENDS.days ? DATA.quality.loggedDays : []) DAYS[parseAge(day)].hasLogs = true;
for (const row of DATA.quality.serverDays) {
  const day = DAYS[parseAge(row.day)];
  if (day) day.eventCount += row.retained ?? 0;
  if (day && row.problem) day.problems.push(row);
}

const countLoggedDays = (range) => listAges(range).filter((age) => DAYS[age].hasLogs).length;

/** Returns disjoint periods that cover the range's events, preferring long ones. */
function findPeriods(range) {
  const periods = [];
  for (let age = range.minAge; age <= range.maxAge; ) {
    const period = PERIODS_BY_MIN_AGE[age].findLast((x) => x.maxAge <= range.maxAge);
    if (listAges(period).some((day) => DAYS[day].eventCount)) periods.push(period);
    age = period.maxAge + 1;
  }
  return periods;
}

const findEnclosingPeriod = (range) => PERIODS.find((period) => containsRange(period, range));

/** Returns the latest earlier range that has the same weekdays, or null. */
function getPreviousRange(range) {
  const shift = Math.ceil(countDays(range) / 7) * 7;
  const previous = { minAge: range.minAge + shift, maxAge: range.maxAge + shift };
  return previous.maxAge < TRENDS.days ? previous : null;
}

/** True if both days have logs, and lack the entire logs of the same servers, if of any. */
function haveEqualCoverage(...days) {
  const [first, second] = days.map((day) => JSON.stringify(day.problems.map((row) => row.server)));
  const isPartial = (day) => day.problems.some((row) => row.problem === "partial");
  return first === second && days.every((day) => day.hasLogs && !isPartial(day));
}

/**
 * Returns the earlier `range`, and the `scale` that adjusts its amounts for the logs that either
 * range lacks. Returns null if there is none, or under half of the days have equal coverage.
 */
function getComparison(range) {
  const previous = getPreviousRange(range);
  if (!previous) return null;
  const pairs = listAges(range)
    .map((age) => [DAYS[age], DAYS[age + previous.minAge - range.minAge]])
    .filter((days) => days.some((day) => day.hasLogs));
  const comparablePairs = pairs.filter((days) => haveEqualCoverage(...days));
  if (!comparablePairs.length || 2 * comparablePairs.length < pairs.length) return null;
  const computeRatio = (list) =>
    sum(list.map(([day]) => day.eventCount)) / sum(list.map(([, day]) => day.eventCount));
  const scale = computeRatio(pairs) / computeRatio(comparablePairs);
  return { range: previous, scale, isAdjusted: comparablePairs.length < pairs.length };
}
