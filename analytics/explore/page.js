// The entry point: loads and renders the view of the current route. Only the latest load renders.

import { ApiClient, ApiError, loadCatalogue } from "./api.js";
import { createLinkListener } from "./controls.js";
import { createErrorView } from "./errors.js";
import { joinDetails } from "./format.js";
import { loadHomeView } from "./home.js";
import { navigate, startNavigation } from "./navigation.js";
import { loadPartView } from "./part.js";
import { waitForPointerRelease } from "./pointer.js";
import { renderView, updateView } from "./rendering.js";
import { createRoute, getRoute, updateRoute } from "./route.js";
import { loadSearchView } from "./search.js";

const DELAY_NOTICE_MS = 1000;
const TIMEOUT_MS = 20_000;
const RETRY_DELAY_MS = 1000;
const main = document.querySelector("main");
const queryInput = getElement("query");
const userInput = getElement("user");
let latestController;

async function showRoute(transition) {
  latestController?.abort();
  const controller = (latestController = new AbortController());
  const route = getRoute();
  if (transition !== "update") queryInput.value = route.query ?? "";
  if (transition !== "update" || document.activeElement !== userInput) userInput.value = route.user;
  main.ariaBusy = "true";
  main.dataset.transition = transition;

  const timers = [
    setTimeout(() => controller === latestController && setDelayed(true), DELAY_NOTICE_MS),
    setTimeout(() => controller.abort(new DOMException("", "TimeoutError")), TIMEOUT_MS),
  ];
  const view = await loadView(new ApiClient(controller.signal), route).catch((error) => {
    if (controller.signal.aborted) return createErrorView(controller.signal.reason, route);
    if (!(error instanceof ApiError)) reportError(error);
    if (error.status === 503) {
      setTimeout(() => controller === latestController && showRoute(transition), RETRY_DELAY_MS);
    }
    return createErrorView(error, route);
  });
  timers.forEach(clearTimeout);
  await waitForPointerRelease();
  if (controller !== latestController) return;

  setDelayed(false);
  if (transition === "update") updateView(view.elements);
  else renderView(view.elements, history.state.view);
  document.title = joinDetails(view.title, "partrec");
  getElement("announcement").textContent = joinDetails(view.title, view.summary);
  main.ariaBusy = "false";
}

async function loadView(client, route) {
  const catalogue = await loadCatalogue(client);
  showCatalogue(catalogue);
  const context = { client, route, catalogue };
  if (route.part) return loadPartView(context);
  return route.query === null ? loadHomeView(context) : loadSearchView(context);
}

function showCatalogue({ partCount, model }) {
  getElement("user-form").hidden = !model;
  getElement("versions").textContent = joinDetails(
    formatCount(partCount, "part"),
    model ? `Model ${model.version}, trained on views to ${model.trainedThrough}` : "No model yet",
  );
}

/** Shows a notice, and hides the results of the previous route without changing the layout. */
function setDelayed(isDelayed) {
  main.classList.toggle("delayed", isDelayed);
  getElement("delay-notice").textContent = isDelayed ? "Waiting for the server…" : "";
}

function commitUser() {
  const user = userInput.value.trim() || null;
  if (user !== getRoute().user) navigate(updateRoute({ user, lifted: [] }), "update");
}

getElement("home").addEventListener("click", createLinkListener(createRoute, "open"));
getElement("search-form").addEventListener("submit", (event) => {
  event.preventDefault();
  navigate(createRoute({ query: queryInput.value.trim() }), "open");
});
getElement("user-form").addEventListener("submit", (event) => event.preventDefault());
userInput.addEventListener("change", commitUser);
if (!location.hash) queryInput.focus();
startNavigation(showRoute);
