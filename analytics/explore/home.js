// The home view: the largest families, and recommendations if there is a model.

import { buildVisitorFields } from "./api.js";
import {
  createBrowseLink,
  createCurlPanel,
  createHeading,
  createLink,
  createNote,
  createNotice,
  createSection,
} from "./controls.js";
import { NO_INDEX_TEXT } from "./errors.js";
import { createRoute } from "./route.js";
import { getVisit } from "./visit.js";
import {
  buildRecommendationInstance,
  createRecommendations,
  createVisitorNotice,
  createVisitSection,
} from "./visitor.js";

const FAMILY_COUNT = 12;

export async function loadHomeView(context) {
  const { client, catalogue } = context;
  const visit = getVisit();
  const instance = buildRecommendationInstance(context, visit);
  const [overview, prediction] = await Promise.all([
    catalogue.isSearchable &&
      client.predict({ ...buildVisitorFields(context, []), query: "", facets: ["family"], k: 1 }),
    catalogue.model && client.predict(instance),
  ]);
  const title = `Search ${formatCount(catalogue.partCount, "part")}`;
  const hint =
    "Type a part number or a piece of one, or values, a package, a maker and a kind in any order.";
  const elements = [
    createElement("header", {}, createHeading(title), createElement("p", {}, hint)),
    prediction && createVisitorNotice(context, prediction),
    createVisitSection(context, visit),
    prediction && createRecommendations(context, prediction, visit),
    overview ? createFamilies(overview.facets.family) : createNotice("warning", NO_INDEX_TEXT),
    prediction
      ? createCurlPanel(instance)
      : createNote("Recommendations appear once a model has been trained on logs."),
  ];
  return { title, elements };
}

function createFamilies(counts) {
  const createItem = ({ value, count }) =>
    createElement(
      "li",
      {},
      createBrowseLink("family", value, value),
      createElement("span", { class: "count" }, formatNumber(count)),
    );
  return createSection(
    "families",
    "Browse",
    createElement("ul", {}, counts.slice(0, FAMILY_COUNT).map(createItem)),
    createLink(() => createRoute({ query: "" }), { class: "button" }, "Browse all parts"),
  );
}
