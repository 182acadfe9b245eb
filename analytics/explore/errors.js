// The view for a failed request. The API's messages are for programmers, so none is displayed.

import { createHeading, createLink, createRouteButton } from "./controls.js";
import { reloadView } from "./navigation.js";
import { createRoute, updateRoute } from "./route.js";

export const NO_INDEX_TEXT = "This catalogue cannot be searched until “partrec run” indexes it.";

function describeError({ name, status, message }) {
  if (name === "TimeoutError") return "The server took too long to respond.";
  if (status === 0) return "The server cannot be reached. Is “partrec serve” still running?";
  if (status === 503)
    return "The server is still loading, or its log says why it cannot. This page keeps trying.";
  if (status === 429) return "The server is busy.";
  if (status === 400 && message.includes("no search index")) return NO_INDEX_TEXT;
  if (status === 400 && message.includes("`user_id`")) {
    return "This server cannot look up users, because it was started without --key.";
  }
  if (status === 400 && message.includes("`query`")) {
    return "This search is too long. Use fewer or shorter words.";
  }
  if (status === 400 || status === 413) return "The server cannot use this combination of filters.";
  return "Something went wrong. The server's log or the browser's console has the cause.";
}

export function createErrorView(error, route) {
  const title = "No results to show";
  const createClearButton = (fields, text) =>
    error.status < 429 &&
    error.status > 0 &&
    createRouteButton(() => updateRoute(fields), {}, text);
  const card = createElement(
    "section",
    { id: "error", class: "card empty" },
    createHeading(title),
    createElement("p", { role: "alert" }, describeError(error)),
    createElement(
      "div",
      { class: "actions" },
      createElement("button", { class: "primary", onclick: reloadView }, "Try again"),
      route.filters.size > 0 && createClearButton({ filters: new Map() }, "Clear all filters"),
      route.user && createClearButton({ user: null, lifted: [] }, "Clear the user id"),
      createLink(createRoute, { class: "button" }, "Home"),
    ),
  );
  return { title, elements: [card] };
}
