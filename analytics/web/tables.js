// Paginated tables that export all rows as CSV.
"use strict";

const PAGE_SIZE = 25;
const MAX_FILE_NAME_LENGTH = 100;

/**
 * Creates a card with a table of `initialRowCount` rows, below the optional element `chart`.
 * Each column has a `name`, and `value(row)` for the CSV. Optionally, `text(row)` is displayed
 * instead; `bar` draws the value behind the first column; and `only` is "page" or "csv".
 * `onSelect(row)` handles a click on a row.
 * `scope` has the selection that the rows depend on. The CSV's name and last columns state it.
 */
function createTableCard({
  title,
  note,
  columns,
  rows,
  chart,
  scope = {},
  onSelect,
  emptyText = "Nothing to show.",
  initialRowCount = 8,
}) {
  const pageColumns = columns.filter((column) => column.only !== "csv");
  const scopeEntries = Object.entries(scope).filter(([, value]) => value);
  const csvColumns = [
    ...columns.filter((column) => column.only !== "page"),
    ...scopeEntries.map(([name, value]) => ({ name, value: () => value })),
  ];
  const fileName = formatFileName([title, ...scopeEntries.map(([, value]) => value)]);
  const body = createElement("div", { class: "rows" });

  function showRows(count) {
    const createButton = (text, nextCount) =>
      createElement("button", { class: "quiet", onclick: () => showRows(nextCount) }, text);
    const moreText = count ? `Show more (${formatNumber(rows.length - count)})` : "Show the table";
    body.replaceChildren(
      count ? createTable(pageColumns, rows, count, onSelect) : "",
      count < rows.length ? createButton(moreText, count + PAGE_SIZE) : "",
      count > initialRowCount ? createButton("Show less", initialRowCount) : "",
    );
  }

  if (rows.length) showRows(initialRowCount);
  else body.append(createElement("p", { class: "empty" }, emptyText));
  const exportCsv = () => downloadCsv(fileName, formatCsv(csvColumns, rows));
  return createElement(
    "section",
    { class: "card", "aria-label": title },
    createElement(
      "header",
      {},
      createElement("h3", {}, title),
      rows.length > 0 &&
        createElement(
          "button",
          { class: "quiet csv", title: `Save “${title}” as CSV`, onclick: exportCsv },
          "CSV",
        ),
    ),
    note && createElement("p", { class: "note" }, note),
    chart,
    body,
  );
}

function createTable(columns, rows, count, onSelect) {
  const isNumeric = (column) => !rows.some((row) => typeof column.value(row) === "string");
  const classes = columns.map((column) => (isNumeric(column) ? "number" : null));
  const barColumn = columns.find((column) => column.bar);
  const maxValue =
    barColumn && rows.reduce((maximum, row) => Math.max(maximum, barColumn.value(row)), 0);

  function formatCell(column, row) {
    const value = (column.text ?? column.value)(row);
    return typeof value === "number" ? formatNumber(value) : value;
  }

  function createRow(row) {
    const cells = columns.map((column, i) =>
      createElement("td", { class: classes[i] }, formatCell(column, row)),
    );
    if (maxValue) {
      cells[0].classList.add("bar");
      cells[0].style.setProperty("--length", `${(100 * barColumn.value(row)) / maxValue}%`);
    }
    const attributes = onSelect ? { class: "selectable", onclick: () => onSelect(row) } : {};
    return createElement("tr", attributes, cells);
  }

  const headings = columns.map(({ name }, i) =>
    createElement("th", { scope: "col", class: classes[i] }, name),
  );
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, headings)),
    createElement("tbody", {}, rows.slice(0, count).map(createRow)),
  );
}

function formatCsv(columns, rows) {
  const lines = rows.map((row) => columns.map((column) => column.value(row)));
  const header = columns.map((column) => column.name);
  return [header, ...lines].map((line) => `${line.map(formatCsvCell).join(",")}\r\n`).join("");
}

function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  // Prevents formula injection: a spreadsheet evaluates a cell that starts with one of these
  // characters, even if quoted, and may also start a cell after a semicolon, tab or newline.
  const escaped = value.replace(/(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])/g, "$1'");
  return `"${escaped.replaceAll('"', '""')}"`;
}

function formatFileName(texts) {
  const slugs = texts.map(
    (text) =>
      text
        .toLowerCase()
        .match(/[\p{L}\p{N}]+/gu)
        ?.join("-") ?? "",
  );
  return `${[...slugs.join("_")].slice(0, MAX_FILE_NAME_LENGTH).join("")}.csv`;
}

function downloadCsv(fileName, csv) {
  // Excel reads UTF-8 only after a byte-order mark.
  const href = URL.createObjectURL(new Blob(["\ufeff", csv], { type: "text/csv" }));
  createElement("a", { href, download: fileName }).click();
  URL.revokeObjectURL(href);
}
