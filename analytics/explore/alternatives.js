// A side-by-side table of a part and its alternatives, with grades and differences.

import { buildVisitorFields } from "./api.js";
import {
  createBadge,
  createHiddenText,
  createLink,
  createNote,
  createPager,
  createPartLink,
  createScrollRegion,
  createSection,
} from "./controls.js";
import { formatLabel, formatValue, getPartFields, getPartName } from "./format.js";
import { updateRoute } from "./route.js";

const PAGE_SIZE = Math.max(Math.min(4, DATA.maxK - 1), 1);
const MAX_PAGE = Math.floor((DATA.maxDepth - 1) / PAGE_SIZE);
const GRADE_FILTERS = [
  [null, "All"],
  ["upgrade", "Equivalent or better"],
  ["equivalent", "Equivalent"],
];
const GRADE_LEGEND =
  "Equivalent: the same package and key parameters. Upgrade: some of those are better and none " +
  "is worse. Similar: anything else. A grade does not replace the data sheet.";

const getGrade = (part) => part.match?.grade ?? "similar";
const getPage = (route) => Math.min(route.page, MAX_PAGE);

export function buildAlternativesInstance(context, part) {
  const { route } = context;
  return {
    similar_to: part.componentId,
    ...buildVisitorFields(context, []),
    include_viewed: true, // a part that the user has seen is still an alternative
    ...(route.minGrade && { min_grade: route.minGrade }),
    ...(route.page > 1 && { offset: (getPage(route) - 1) * PAGE_SIZE }),
    k: Math.min(PAGE_SIZE + 1, DATA.maxK), // the last one shows whether there is a next page
  };
}

export function createAlternatives({ route }, original, { components }) {
  const page = getPage(route);
  const parts = components.slice(0, PAGE_SIZE);
  const emptyText = route.minGrade ? "No alternative has this grade." : "No alternative is known.";
  return createSection(
    "alternatives",
    "Alternatives",
    createGradeFilter(route),
    parts.length
      ? [createComparisonTable(original, parts), createLegend()]
      : createElement("p", { class: "empty" }, emptyText),
    createPager({
      label: "Pages of alternatives",
      page,
      hasNext: components.length > PAGE_SIZE && page < MAX_PAGE,
      text: `Page ${page}`,
      transition: "update",
    }),
  );
}

const createLegend = () =>
  createNote(
    "Key parameters are marked if they are ",
    createElement("mark", { class: "upgrade" }, "better"),
    " in an upgrade, or ",
    createElement("mark", {}, "different or not stated"),
    `. ${GRADE_LEGEND}`,
  );

function createGradeFilter(route) {
  const createOption = ([minGrade, text]) =>
    createLink(
      () => updateRoute({ minGrade }),
      {
        transition: "update",
        "aria-current": minGrade === route.minGrade,
        "data-key": `grade:${minGrade}`,
      },
      text,
    );
  const attributes = { class: "segments", "aria-label": "Grades to show" };
  return createElement("nav", attributes, GRADE_FILTERS.map(createOption));
}

function createComparisonTable(original, parts) {
  const originalFields = getPartFields(original);
  // The API reports a difference in the column `style` as one in "Package".
  const getName = ({ name }) => (name === "Package" && !originalFields.has(name) ? "style" : name);
  const columns = parts.map((part) => ({
    grade: getGrade(part),
    fields: getPartFields(part),
    differences: new Map((part.match?.differences ?? []).map((entry) => [getName(entry), entry])),
  }));
  const differences = new Map(columns.flatMap((column) => [...column.differences]));
  const listNames = (fields) => [...fields.keys()];
  const names = new Set(
    [originalFields, ...columns.map(({ fields }) => fields), differences].flatMap(listNames),
  );

  function createCell(name, column) {
    const difference = column.differences.get(name);
    if (!difference) return createElement("td", {}, formatValue(column.fields.get(name)));
    const mark = createElement(
      "mark",
      { class: column.grade },
      formatValue(difference.value ?? "Not stated"),
    );
    return createElement("td", {}, mark, createHiddenText(" (differs)"));
  }

  const createRow = (name) =>
    createElement(
      "tr",
      { "data-field": name },
      createElement("th", { scope: "row" }, formatLabel(name)),
      createElement(
        "td",
        { class: "original" },
        formatValue(originalFields.get(name) ?? differences.get(name)?.original),
      ),
      columns.map((column) => createCell(name, column)),
    );
  return createScrollRegion(
    "Comparison with the alternatives",
    createElement(
      "table",
      { class: "comparison" },
      createElement("thead", {}, createHeaderRow(original, parts)),
      createElement("tbody", {}, [...names].map(createRow)),
    ),
  );
}

function createHeaderRow(original, parts) {
  const createPartHeader = (part) => {
    const grade = getGrade(part);
    return createElement(
      "th",
      { scope: "col", "data-id": part.componentId },
      createBadge(formatLabel(grade), grade),
      createPartLink(part),
    );
  };
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "col" }, createHiddenText("Parameter")),
    createElement(
      "th",
      { scope: "col", class: "original" },
      createBadge("This part", "neutral"),
      createElement("bdi", { class: "part-number" }, getPartName(original)),
    ),
    parts.map(createPartHeader),
  );
}
