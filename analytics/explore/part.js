// The view of one part: its parameters, its alternatives and the parts viewed with it.

import { buildAlternativesInstance, createAlternatives } from "./alternatives.js";
import { buildVisitorFields } from "./api.js";
import {
  createBadge,
  createBrowseLink,
  createCurlPanel,
  createHeading,
  createLink,
  createNote,
  createNotice,
  createSection,
} from "./controls.js";
import { formatLabel, formatValue, getPartFields, getPartName, joinDetails } from "./format.js";
import { createRoute } from "./route.js";
import { addToVisit, getVisit } from "./visit.js";
import {
  buildRecommendationInstance,
  CARD_COUNT,
  createPartCards,
  createRecommendations,
  createVisitorNotice,
} from "./visitor.js";

export async function loadPartView(context) {
  const { client, route, catalogue } = context;
  const details = await client.fetchJson("explore/part", { name: route.part });
  if (!details) return createUnknownPartView(route.part);
  const { part, isWithdrawn } = details;
  addToVisit(part);
  const visit = getVisit();
  const instance = buildAlternativesInstance(context, part);
  const viewedWithInstance = {
    viewed_with: part.componentId,
    ...buildVisitorFields(context, []),
    include_viewed: true,
    k: CARD_COUNT,
    explain: true,
  };
  const [alternatives, viewedWith, recommendations] = await Promise.all([
    client.predict(instance),
    catalogue.model && client.predict(viewedWithInstance),
    // For a visit of one part, they would repeat the parts viewed with it.
    catalogue.model &&
      visit.length > 1 &&
      client.predict(buildRecommendationInstance(context, visit)),
  ]);
  const elements = [
    createPartHeader(details),
    isWithdrawn &&
      createNotice("warning", "This part is no longer in the catalogue. Its alternatives are."),
    createVisitorNotice(context, recommendations || alternatives),
    createSection("parameters", "Parameters", createParameterList(part)),
    createAlternatives(context, part, alternatives),
    viewedWith && createViewedWith(viewedWith.components),
    recommendations && createRecommendations(context, recommendations, visit),
    createCurlPanel(instance),
  ];
  return { title: getPartName(part), elements };
}

function createPartHeader({ part, isWithdrawn, categories }) {
  const createCategory = ({ name, path }) =>
    createElement("li", {}, createBrowseLink("familyPath", path, name));
  return createElement(
    "header",
    { id: "part" },
    categories.length > 0 &&
      createElement(
        "nav",
        { "aria-label": "Category" },
        createElement("ol", { class: "breadcrumbs" }, categories.map(createCategory)),
      ),
    createElement(
      "div",
      { class: "title" },
      createHeading(createElement("bdi", {}, getPartName(part))),
      part.qualified && createBadge("Qualified", "good"),
      isWithdrawn && createBadge("Withdrawn", "bad"),
    ),
    createElement("p", {}, joinDetails(part.maker, part.description, `Id ${part.componentId}`)),
  );
}

function createParameterList(part) {
  const createEntry = ([name, value]) =>
    createElement(
      "div",
      {},
      createElement("dt", {}, formatLabel(name)),
      createElement("dd", {}, formatValue(value)),
    );
  return [
    createElement("dl", {}, [...getPartFields(part)].map(createEntry)),
    !Object.keys(part.parameters ?? {}).length &&
      createNote("The catalogue states no electrical parameters for this part."),
  ];
}

function createViewedWith(parts) {
  const isPredicted = parts.length > 0 && parts.every(({ why }) => why.kind !== "viewed_together");
  return createSection(
    "viewed-with",
    "Viewed with it",
    isPredicted &&
      createNote("Too few visitors viewed it with other parts, so these are predictions."),
    createPartCards(parts, true),
  );
}

function createUnknownPartView(name) {
  const title = "Unknown part";
  const link = createLink(() => createRoute({ query: name }), { class: "button" }, "Search for it");
  const notice = createNotice("warning", `The catalogue has no part “${name}”.`, link);
  return { title, elements: [createHeading(title), notice] };
}
