// The parts opened in this tab, oldest first. They are not in the URL, so Back does not undo a
// view and a shared link does not disclose one. Each user id has its own visit.

import { getRoute } from "./route.js";

const MAX_VISIT_LENGTH = Math.min(20, DATA.maxHistory);
const getStorageKey = (user = getRoute().user) => `visit:${user ?? ""}`;

export const getVisit = (user) => JSON.parse(sessionStorage.getItem(getStorageKey(user))) ?? [];

export function setVisit(parts) {
  sessionStorage.setItem(getStorageKey(), JSON.stringify(parts.slice(-MAX_VISIT_LENGTH)));
}

export const getVisitWithout = ({ componentId }) =>
  getVisit().filter((part) => part.componentId !== componentId);

export function addToVisit({ componentId, componentNumber }) {
  setVisit([...getVisitWithout({ componentId }), { componentId, componentNumber }]);
}
