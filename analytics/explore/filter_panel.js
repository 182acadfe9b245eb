// The filter panel: value counts, text inputs and ranges for columns and parameters.

import { formatLabel, formatValue } from "./format.js";
import { navigate } from "./navigation.js";
import { isRendering } from "./rendering.js";
import { EMPTY_CONDITION, replaceFilterValue, updateFilter } from "./route.js";

const VISIBLE_VALUE_COUNT = 5;
const RANGE_TYPES = ["number", "quantity"];
const BOUND_LABELS = { min: "at least", max: "at most" };
const sidebarMedia = matchMedia("(min-width: 900px)"); // as in search.css

/** `facets` has pairs of a field name and its [{value, count}], in display order. */
export function createFilterPanel({ route, catalogue }, facets, matchCount) {
  const forms = facets.map(([name, counts]) =>
    createFacet(name, catalogue.getType(name), counts, route.filters.get(name) ?? EMPTY_CONDITION),
  );
  const onclick = () => getElement("results").focus();
  const closePanel = () => {
    getElement("filters").open = false;
    getElement("results").focus();
    getElement("filters").scrollIntoView();
  };
  return (
    forms.length > 0 &&
    createElement(
      "details",
      // In a single column, an open panel would push the results off the screen.
      { id: "filters", class: "card", open: sidebarMedia.matches, "data-key": "filters" },
      createElement("summary", {}, createElement("h2", {}, "Filters")),
      createElement("button", { class: "skip-link", onclick }, "Skip to the results"),
      forms,
      createElement(
        "button",
        { id: "show-results", class: "primary", onclick: closePanel },
        `Show ${formatCount(matchCount, "part")}`,
      ),
    )
  );
}

function createFacet(name, type, counts, condition) {
  const hasRange = RANGE_TYPES.includes(type);
  const hasTextInput = type === "text";
  const form = createElement(
    "form",
    // With a tabindex, a click on a label inside the form does not count as leaving it.
    { class: "facet", "data-field": name, tabindex: -1 },
    createElement(
      "fieldset",
      {},
      createElement("legend", {}, formatLabel(name)),
      type !== "number" && createOptions(name, counts, condition.values),
      hasTextInput && createTextInput(name, counts),
      hasRange && createRangeInputs(name, condition),
    ),
  );
  const commit = () => (hasRange ? commitRange : commitText)(name, form.elements);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    commit();
  });
  form.addEventListener("focusout", ({ relatedTarget }) => {
    if (!isRendering && document.hasFocus() && !form.contains(relatedTarget)) commit();
  });
  return form;
}

function commitText(name, { text: input }) {
  const text = input?.value.trim();
  if (!text) return;
  input.value = "";
  navigate(replaceFilterValue(name, null, text), "update");
}

function commitRange(name, { min, max }) {
  if (min.value === min.defaultValue && max.value === max.defaultValue) return;
  for (const input of [min, max]) input.defaultValue = input.value;
  const range = { min: min.value.trim(), max: max.value.trim() };
  navigate(
    updateFilter(name, () => range),
    "update",
  );
}

function createOptions(name, counts, selectedValues) {
  function createOption({ value, count }) {
    const text = String(value);
    const onchange = ({ target }) => {
      target.form.reset(); // the selection supersedes text that was typed in this facet
      target.checked = target.defaultChecked = !target.defaultChecked;
      navigate(replaceFilterValue(name, text, target.checked ? text : null), "update");
    };
    const checked = selectedValues.includes(text);
    return createElement(
      "label",
      { class: "option" },
      createElement("input", {
        type: "checkbox",
        checked,
        onchange,
        "data-key": `${name}=${text}`,
      }),
      createElement("bdi", {}, formatValue(value)),
      createElement("span", { class: "count" }, formatNumber(count)),
    );
  }

  const options = counts.map(createOption);
  if (options.length <= VISIBLE_VALUE_COUNT + 1) return options;
  const otherOptions = options.splice(VISIBLE_VALUE_COUNT);
  const details = createElement(
    "details",
    { "data-key": `more:${name}` },
    createElement("summary", {}, `${otherOptions.length} more`),
    createElement("div", { class: "more-options", "data-key": `options:${name}` }, otherOptions),
  );
  return [...options, details];
}

const createInput = (name, inputName, label, attributes) =>
  createElement("input", {
    name: inputName,
    "aria-label": `${formatLabel(name)}, ${label}`,
    "data-key": `${inputName}:${name}`,
    autocomplete: "off",
    autocapitalize: "off", // "m" and "M" are different prefixes
    spellcheck: "false",
    ...attributes,
  });

function createTextInput(name, counts) {
  const list = `values-${encodeURIComponent(name)}`;
  const options = counts.map(({ value }) => createElement("option", { value }));
  return [
    createInput(name, "text", "type a value", { list, placeholder: "Type a value" }),
    createElement("datalist", { id: list }, options),
  ];
}

const createRangeInputs = (name, condition) =>
  createElement(
    "div",
    { class: "range" },
    Object.entries(BOUND_LABELS).map(([bound, label]) =>
      createInput(name, bound, label, { value: condition[bound], placeholder: formatLabel(bound) }),
    ),
    createElement(
      "button",
      { "aria-label": `Apply the range of ${formatLabel(name)}`, "data-key": `apply:${name}` },
      "Apply",
    ),
  );
