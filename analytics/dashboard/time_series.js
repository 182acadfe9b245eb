// Charts of amounts by day or by week.
"use strict";

/** Creates a date axis with ticks on day boundaries and half a day of padding at each end. */
function createDayAxis(firstDay, lastDay) {
  const [start, end] = [firstDay, lastDay].map(Date.parse);
  const days = (end - start) / DAY_MS + 1;
  const maxTickCount = Math.min(14, Math.floor(innerWidth / 90));
  return {
    type: "date",
    range: [start - DAY_MS / 2, end + DAY_MS / 2].map((time) => new Date(time).toISOString()),
    tick0: lastDay,
    dtick: Math.ceil(days / maxTickCount) * DAY_MS,
    tickformat: days > 15 ? "%-d %b" : "%a<br>%-d %b",
    hoverformat: "%a %-d %b %Y",
  };
}

/** Splits a range into days or, if `step` is 7, at the ends of calendar weeks; oldest first. */
function splitRange(range, step) {
  const sundayAge = new Date(LATEST_TIME).getUTCDay();
  const getOffset = (age) => (age + 7 - sundayAge) % step;
  return listAges(range)
    .filter((age) => getOffset(age) === 0 || age === range.minAge)
    .map((minAge) => ({
      minAge,
      maxAge: Math.min(range.maxAge, minAge - getOffset(minAge) + step - 1),
    }));
}

function createTimeColumns(series, step) {
  const dayColumns =
    step === 1
      ? [{ name: "Day", value: (point) => formatDay(point.minAge) }]
      : [
          { name: "From", value: (point) => formatDay(point.maxAge) },
          { name: "To", value: (point) => formatDay(point.minAge) },
        ];
  const countCompleteDays = (point) =>
    listAges(point).filter((age) => DAYS[age].hasLogs && !DAYS[age].problems.length).length;
  function describeLogs(point) {
    if (!countLoggedDays(point)) return "None";
    return countCompleteDays(point) === countDays(point) ? "Complete" : "Incomplete";
  }
  const amountColumns = series.flatMap(({ name }, i) =>
    createAmountColumns(name, i).slice(0, step === 1 ? 1 : 2),
  );
  return [...dayColumns, ...amountColumns, { name: "Logs", value: describeLogs }];
}

/**
 * Shows `series`, which are { name, table, label }, by day or, if `step` is 7, by week. A week is
 * drawn as its daily mean, because the weeks at the ends of a range may be shorter.
 */
function showTimeCard(container, card, series, slice, step = 1) {
  const { range } = slice;
  const previous = getPreviousRange(range);
  const earlierRange = previous && { minAge: range.maxAge + 1, maxAge: previous.maxAge };
  const createPoints = (outer) =>
    splitRange(outer, step).map((part) => ({
      ...part,
      ...series.map(({ table, label = 0 }) =>
        aggregateTable(table, { ...slice, range: part }).getAggregate(label),
      ),
    }));
  const rows = createPoints(range);
  const points = [...(previous ? createPoints(earlierRange) : []), ...rows];
  const isIncomplete = (point) => listAges(point).some((age) => DAYS[age].problems.length);
  const symbol = points.map((point) => (isIncomplete(point) ? "circle-open" : "circle"));
  const traces = series.map(({ name }, i) => ({
    name: escapePlotlyText(name),
    x: points.map((point) => formatDay(point.minAge)),
    y: points.map((point) => (point[i].isExact ? point[i].amount / countLoggedDays(point) : null)),
    ...(points.length === 1
      ? { type: "bar", width: DAY_MS / 8, offset: ((i - series.length / 2) * DAY_MS) / 7 }
      : { mode: "lines+markers", marker: { size: points.length > 60 ? 4 : 7, symbol } }),
  }));
  const xaxis = createDayAxis(formatDay((previous ?? range).maxAge), formatDay(range.minAge));
  const previousRangeShape = {
    type: "rect",
    x0: xaxis.range[0],
    x1: new Date(LATEST_TIME - (range.maxAge + 0.5) * DAY_MS).toISOString(),
    yref: "paper",
    y0: 0,
    y1: 1,
    layer: "below",
    fillcolor: getThemeColour("page"),
    line: { width: 0 },
  };
  const layout = {
    xaxis,
    yaxis: { hoverformat: ",.1~f" },
    shapes: previous ? [previousRangeShape] : [],
    hovermode: "x unified",
    showlegend: true,
  };
  const notes = [
    card.note,
    previous && "Shaded days come before the range.",
    points.some(isIncomplete) && "A hollow point has incomplete logs.",
    points.some((point) => !countLoggedDays(point)) && "A day without logs has no point.",
  ];
  const hasAmounts = rows.some((point) => series.some((_, i) => point[i].amount));
  const fullCard = {
    ...getSliceOptions(slice),
    ...card,
    note: notes.filter(Boolean).join(" "),
    columns: createTimeColumns(series, step),
    rows: hasAmounts ? rows : [],
    initialRowCount: 0,
  };
  return showChartCard(container, fullCard, (chart) => drawChart(chart, traces, layout));
}
