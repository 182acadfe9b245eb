// Session history. An entry's state holds its view's state and the visit that ordered its list.

import { getViewState, INITIAL_VIEW_STATE } from "./rendering.js";
import { formatRoute, getRoute } from "./route.js";
import { getVisit } from "./visit.js";

const SCROLL_DEBOUNCE_MS = 100;
const main = document.querySelector("main");
let handleNavigation;
let scrollTimer;

/**
 * Calls `listener(transition)` now and after each navigation. The transition is "open" for another
 * page, "update" for a change within the page, or "restore" for a load, Back or Forward.
 */
export function startNavigation(listener) {
  handleNavigation = listener;
  history.scrollRestoration = "manual"; // the browser would restore it before the results arrive
  const restoreEntry = () => {
    if (!history.state) history.replaceState({ view: INITIAL_VIEW_STATE, visit: getVisit() }, "");
    listener("restore");
  };
  addEventListener("popstate", restoreEntry);
  addEventListener("beforeunload", saveViewState);
  addEventListener("scroll", () => {
    clearTimeout(scrollTimer);
    scrollTimer = setTimeout(saveViewState, SCROLL_DEBOUNCE_MS);
  });
  restoreEntry();
}

export function navigate(route, transition) {
  const previous = getRoute();
  saveViewState();
  if (formatRoute(route) !== formatRoute(previous)) {
    // A search keeps the visit that it began with, or its pages would repeat and skip parts.
    const isSameSearch = route.query === previous.query && route.user === previous.user;
    const visit = isSameSearch ? history.state.visit : getVisit(route.user);
    const view = transition === "open" ? INITIAL_VIEW_STATE : getViewState();
    history.pushState({ view, visit }, "", formatRoute(route));
  }
  handleNavigation(transition);
}

export const reloadView = () => handleNavigation("update");

function saveViewState() {
  // While a view is loading, the displayed one belongs to the previous entry.
  if (main.ariaBusy === "false")
    history.replaceState({ ...history.state, view: getViewState() }, "");
}
