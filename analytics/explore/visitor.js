// What is specific to the visitor: mission requirements, the visit and its recommendations.

import { buildVisitorFields } from "./api.js";
import {
  createBadge,
  createChip,
  createNote,
  createNotice,
  createPartLink,
  createRouteButton,
  createSection,
} from "./controls.js";
import { formatCondition, formatLabel, getPartName, joinDetails } from "./format.js";
import { reloadView } from "./navigation.js";
import { getRoute, updateRoute } from "./route.js";
import { getVisitWithout, setVisit } from "./visit.js";

export const CARD_COUNT = Math.min(8, DATA.maxK);

/** Reports an unknown user, or the requirements that were applied and those that are lifted. */
export function createVisitorNotice({ route, catalogue }, { requirements, unknown }) {
  if (!route.user || !catalogue.model) return null;
  if (unknown.includes(route.user)) {
    return createNotice(
      "warning",
      `The logs have no user “${route.user}”, so this is a new visitor.`,
    );
  }
  const conditions = new Map(Object.entries(requirements ?? {}));
  const names = [...new Set([...conditions.keys(), ...route.lifted])].sort();
  const elements = names.map((name) => createRequirement(name, conditions.get(name)));
  return names.length > 0 && createNotice("", "Mission requirements of this user:", elements);
}

/** `condition` is undefined if the requirement is lifted. */
function createRequirement(name, condition) {
  const isLifted = condition === undefined;
  const getTarget = () => {
    const others = getRoute().lifted.filter((other) => other !== name);
    return updateRoute({ lifted: isLifted ? others : [...others, name] });
  };
  const [label, action] = [formatLabel(name), isLifted ? "Apply again" : "Lift"];
  return createElement(
    "span",
    { class: "requirement" },
    isLifted
      ? `${label}: lifted`
      : createElement("b", {}, `${label}: ${formatCondition(condition)}`),
    createRouteButton(
      getTarget,
      { "aria-label": `${action}: ${label}`, "data-key": `lift:${name}` },
      action,
    ),
  );
}

export const buildRecommendationInstance = (context, visit) => ({
  ...buildVisitorFields(context, visit),
  k: CARD_COUNT,
  explain: true,
});

export function createRecommendations({ route }, prediction, visit) {
  const isPersonal = prediction.source !== "popular";
  const title = visit.length ? "Recommended for this visit" : `Recommended for ${route.user}`;
  return createSection(
    "recommendations",
    isPersonal ? title : "Most viewed parts",
    !isPersonal && !visit.length && createNote("Open a part, and these follow your visit."),
    createPartCards(prediction.components, isPersonal),
  );
}

/** The API's text names a shared column as the catalogue does. */
const formatReason = ({ text, attribute }) =>
  attribute
    ? text.replace(`Same ${attribute} `, () => `Same ${formatLabel(attribute).toLowerCase()} `)
    : text;

export function createPartCards(parts, showsReasons) {
  const createCard = (part) =>
    createElement(
      "li",
      { "data-id": part.componentId },
      createPartLink(part),
      part.qualified && createBadge("Qualified", "good"),
      createNote(joinDetails(part.maker, part.family)),
      showsReasons && createElement("p", { class: "reason" }, formatReason(part.why)),
    );
  return parts.length
    ? createElement("ol", { class: "cards" }, parts.map(createCard))
    : createElement("p", { class: "empty" }, "There is no part to show.");
}

export function createVisitSection({ route }, visit) {
  const replaceVisit = (parts) => {
    setVisit(parts);
    reloadView();
  };
  const createPartChip = (part) =>
    createChip(createPartLink(part), getPartName(part), () => replaceVisit(getVisitWithout(part)));
  const onclick = () => replaceVisit([]);
  return (
    visit.length > 0 &&
    createSection(
      "visit",
      "Your visit so far",
      route.user && createNote("These parts are used instead of the user's logged history."),
      createElement(
        "ul",
        { class: "chips" },
        visit.map(createPartChip),
        createElement("li", {}, createElement("button", { class: "quiet", onclick }, "Clear all")),
      ),
    )
  );
}
