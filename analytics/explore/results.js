// The parametric table of search results, whose column headers sort it.

import {
  createBadge,
  createLink,
  createNote,
  createPartLink,
  createScrollRegion,
} from "./controls.js";
import { formatLabel, formatValue, getPartFields, joinDetails } from "./format.js";
import { updateRoute } from "./route.js";

const MAX_PARAMETER_COLUMNS = 4;
const MAX_UNWRAPPED_LENGTH = 14; // "SOT-23-3" must not break at a hyphen

export const parseSort = (sort) => ({
  name: sort.replace(/^-/, ""),
  isDescending: sort.startsWith("-"),
});

/** `parameters` are in order of importance, and `sort` is the API's, or null. */
export function createResultsTable(parts, { parameters, sort, catalogue, showsFamily }) {
  const rows = parts.map(getPartFields);
  const candidates = [
    "style",
    ...parameters.slice(0, MAX_PARAMETER_COLUMNS),
    ...Object.keys(parts[0].extra ?? {}),
  ].filter((name) => rows.some((fields) => fields.has(name)));
  const names = [...new Set([...candidates, ...(sort ? [parseSort(sort).name] : [])])];
  const isNumber = (name) => catalogue.getType(name) === "number";

  const createRow = (part, index) =>
    createElement(
      "tr",
      { "data-id": part.componentId },
      createPartCell(part, showsFamily),
      names.map((name) => createCell(name, rows[index].get(name), isNumber(name))),
    );
  const headers = [
    createElement("th", { scope: "col" }, "Part"),
    ...names.map((name) => createSortHeader(name, sort, isNumber(name))),
  ];
  return createScrollRegion(
    "Matching parts",
    createElement(
      "table",
      { class: "parts" },
      createElement("thead", {}, createElement("tr", {}, headers)),
      createElement("tbody", {}, parts.map(createRow)),
    ),
  );
}

function createCell(name, value, isNumber) {
  const text = formatValue(value);
  const cell = createElement(
    "td",
    { "data-label": formatLabel(name) },
    text.length > MAX_UNWRAPPED_LENGTH
      ? createElement("p", { class: "long", title: text }, text)
      : text,
  );
  cell.classList.toggle("number", isNumber);
  cell.classList.toggle("missing", value === undefined);
  return cell;
}

const createPartCell = (part, showsFamily) =>
  createElement(
    "th",
    { scope: "row" },
    createPartLink(part),
    part.qualified && createBadge("Qualified", "good"),
    createNote(joinDetails(part.maker, showsFamily && part.family) || `Id ${part.componentId}`),
    part.description && createElement("p", { class: "note description" }, part.description),
  );

function createSortHeader(name, sort, isNumber) {
  const order = { [name]: "ascending", [`-${name}`]: "descending" };
  const currentOrder = Object.hasOwn(order, sort) ? order[sort] : null;
  // Of a number such as the stock, the highest values are the interesting ones.
  const isNextDescending = currentOrder ? currentOrder === "ascending" : isNumber;
  return createElement(
    "th",
    { scope: "col", class: isNumber && "number", "aria-sort": currentOrder },
    createLink(
      () => updateRoute({ sort: isNextDescending ? `-${name}` : name }),
      { transition: "update", "data-key": `sort:${name}`, title: `Sort by ${formatLabel(name)}` },
      formatLabel(name),
    ),
  );
}
