// Converts the route's filters to the API's conditions, and displays them with their problems.

import { createChip, createNotice, createRouteButton } from "./controls.js";
import { formatCondition, formatLabel } from "./format.js";
import { navigate } from "./navigation.js";
import { getRoute, replaceFilterValue, updateFilter, updateRoute } from "./route.js";

const FLAG_VALUES = new Map([
  ["true", true],
  ["false", false],
]);
const DECIMAL_NUMBER = /^[+-]?(\d+|\d{1,3}(,\d{3})+)?(\.\d+)?(e[+-]?\d+)?$/i;

/** Text that is invalid for `type` is returned unchanged, for the server to reject. */
function parseValue(text, type) {
  if (type === "flag") return FLAG_VALUES.get(text) ?? text;
  const number = Number(text.replaceAll(",", ""));
  return type === "number" && DECIMAL_NUMBER.test(text) && Number.isFinite(number) ? number : text;
}

/** Returns the API's list of terms: the values, then the range if there is one. */
function buildTerms({ values, min, max }, type) {
  const range = {
    ...(min && { min: parseValue(min, type) }),
    ...(max && { max: parseValue(max, type) }),
  };
  return [...values.map((text) => parseValue(text, type)), ...(min || max ? [range] : [])];
}

/**
 * Returns {name, terms, error, suggestions} for each of the route's filters. `error` is "unknown"
 * or "invalid" if the server would reject it; `suggestions` has the values that match no part.
 */
export async function checkFilters({ client, route, catalogue }) {
  const entries = [...route.filters].map(([name, condition]) => [
    name,
    buildTerms(condition, catalogue.getType(name)),
  ]);
  if (!entries.length) return [];
  const checks = await client.fetchJson("explore/filters", Object.fromEntries(entries));
  return entries.map(([name, terms]) => ({ name, terms, ...checks[name] }));
}

export const buildApiFilter = (filters) =>
  Object.fromEntries(filters.filter(({ error }) => !error).map(({ name, terms }) => [name, terms]));

const clearFilter = (name) => updateFilter(name, () => ({}));

export function createFilterChips(filters) {
  function createChips({ name, terms, error }) {
    const { values } = getRoute().filters.get(name);
    return terms.map((term, index) => {
      const text = `${formatLabel(name)}: ${formatCondition(term)}`;
      const getTarget = () =>
        index < values.length
          ? replaceFilterValue(name, values[index], null)
          : updateFilter(name, (condition) => ({ values: condition.values }));
      const content = error ? createElement("s", {}, text) : text;
      return createChip(content, text, () => navigate(getTarget(), "update"));
    });
  }

  const getClearedRoute = () => updateRoute({ filters: new Map() });
  const clearButton = createRouteButton(getClearedRoute, { class: "quiet" }, "Clear all filters");
  return (
    filters.length > 0 &&
    createElement(
      "ul",
      { id: "active-filters", class: "chips", "aria-label": "Active filters" },
      filters.flatMap(createChips),
      createElement("li", {}, clearButton),
    )
  );
}

/** `facets` supplies an example of a valid value. */
export const createFilterNotices = (filters, facets) =>
  filters.flatMap((filter) =>
    filter.error
      ? createErrorNotice(filter, facets.get(filter.name)?.[0]?.value)
      : filter.suggestions.map((suggestion) => createSuggestionNotice(filter.name, suggestion)),
  );

function createErrorNotice({ name, terms, error }, example) {
  const label = formatLabel(name);
  const hints = [
    example !== undefined && `Use a value such as ${formatCondition(example)}.`,
    terms.some((term) => "min" in Object(term) && "max" in term) && "Put the lower limit first.",
  ];
  const sentences =
    error === "unknown"
      ? [`This catalogue has no “${label}”, so that filter is not applied.`]
      : [
          `${label} cannot be “${formatCondition(terms)}”, so that filter is not applied.`,
          ...hints,
        ];
  const button = createRouteButton(() => clearFilter(name), {}, "Remove the filter");
  return createNotice("warning", sentences.filter(Boolean).join(" "), button);
}

function createSuggestionNotice(name, { text, values }) {
  const createButton = (value, title) =>
    createRouteButton(() => replaceFilterValue(name, text, value), {}, title);
  return createNotice(
    "warning",
    `${formatLabel(name)}: no part has “${text}”.${values.length ? " Did you mean:" : ""}`,
    values.length
      ? values.map((value) => createButton(value, value))
      : createButton(null, "Remove the filter"),
  );
}
