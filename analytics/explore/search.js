// The search view: how the query was understood, the filter panel and a page of matches.

import { buildVisitorFields } from "./api.js";
import {
  createCurlPanel,
  createHeading,
  createLink,
  createNote,
  createNotice,
  createPager,
  createRouteButton,
} from "./controls.js";
import { loadFacets } from "./facets.js";
import { createFilterPanel } from "./filter_panel.js";
import { buildApiFilter, checkFilters, createFilterChips, createFilterNotices } from "./filters.js";
import { formatLabel } from "./format.js";
import { createResultsTable, parseSort } from "./results.js";
import { updateRoute } from "./route.js";
import { createVisitorNotice } from "./visitor.js";

const PAGE_SIZE = Math.min(20, DATA.maxK);
const MAX_PAGE = Math.floor(DATA.maxDepth / PAGE_SIZE);
// Of the other kinds of term, the value is an index key, which is less readable than the text.
const NORMALIZED_KINDS = ["value", "package"];
const SAMPLE_SIZE = Math.min(50, DATA.maxK);

export async function loadSearchView(context) {
  const { client, route, catalogue } = context;
  const filters = await checkFilters(context);
  const buildInstance = (activeFilters) => ({
    query: route.query,
    ...buildVisitorFields(context, history.state.visit, buildApiFilter(activeFilters)),
  });
  // The best matches select the parameters, so that they are the same for every page and order.
  const sample = await client.predict({ ...buildInstance(filters), k: SAMPLE_SIZE });
  const pageCount = Math.min(Math.ceil(sample.total / PAGE_SIZE), MAX_PAGE);
  const page = Math.max(Math.min(route.page, pageCount), 1);
  const sort = route.sort && catalogue.getType(parseSort(route.sort).name) ? route.sort : null;
  const instance = {
    ...buildInstance(filters),
    k: PAGE_SIZE,
    ...(page > 1 && { offset: (page - 1) * PAGE_SIZE }),
    ...(sort && { sort }),
  };
  const [prediction, { facets, panelFacets, parameters, family }] = await Promise.all([
    client.predict(instance),
    loadFacets(context, sample, filters, buildInstance),
  ]);
  const { components, total } = prediction;
  const title = route.query ? `Results for “${route.query}”` : "Browse parts";
  const summary = formatCount(total, "part") + (family ? ` in ${family}` : "");
  const results = createElement(
    "section",
    { id: "results", class: "card", "aria-label": "Results", tabindex: -1 },
    createElement(
      "header",
      {},
      createElement("h2", {}, summary),
      total > 1 && createSortSummary(route, sort),
    ),
    createFilterChips(filters),
    createFilterNotices(filters, facets),
    components.length
      ? createResultsTable(components, { parameters, sort, catalogue, showsFamily: !family })
      : createEmptyMessage(route),
    createPager({
      label: "Pages of results",
      page,
      hasNext: page < pageCount,
      text: `Page ${formatNumber(page)} of ${formatNumber(pageCount)}`,
    }),
    page === MAX_PAGE && createNote("This is the last page. Add a filter to reach other matches."),
    createCurlPanel(instance),
  );
  const elements = [
    createElement("header", {}, createHeading(title), createTerms(prediction.interpretation)),
    createUnmatchedNotice(prediction.interpretation),
    createVisitorNotice(context, prediction),
    createElement(
      "div",
      { class: "search-layout" },
      createFilterPanel(context, panelFacets, total),
      results,
    ),
  ];
  return { title, summary, elements };
}

function createTerms(interpretation) {
  const createTerm = ({ text, kind, value }) =>
    createElement(
      "li",
      { class: "term" },
      createElement("span", { class: "note" }, formatLabel(kind)),
      " ",
      createElement("bdi", {}, NORMALIZED_KINDS.includes(kind) ? value : text),
    );
  return (
    interpretation?.terms.length > 0 &&
    createElement(
      "div",
      { id: "interpretation" },
      createElement("span", { class: "note" }, "Understood as"),
      createElement("ul", { class: "chips" }, interpretation.terms.map(createTerm)),
    )
  );
}

function createUnmatchedNotice(interpretation) {
  const words = interpretation?.unmatched?.map((word) => `“${word}”`) ?? [];
  const text = `Ignored, because no part matches it with the rest: ${words.join(", ")}`;
  return words.length > 0 && interpretation.terms.length > 0 && createNotice("warning", text);
}

function createSortSummary(route, sort) {
  if (!sort) return createNote(route.query ? "Best match first" : null);
  const { name, isDescending } = parseSort(sort);
  return createNote(
    `By ${formatLabel(name)}, ${isDescending ? "descending" : "ascending"} `,
    createRouteButton(() => updateRoute({ sort: null }), { class: "quiet" }, "Reset the order"),
  );
}

function createEmptyMessage({ query, filters }) {
  const hint = filters.size
    ? "Remove a filter to see more."
    : "Try a piece of the part number, or fewer words.";
  return createElement(
    "div",
    { class: "empty" },
    createElement("p", {}, `No part matches. ${hint}`),
    query && !filters.size && createLink(() => updateRoute({ query: "" }), {}, "Browse all parts"),
  );
}
