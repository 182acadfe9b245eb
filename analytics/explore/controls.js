// Elements that several views share.

import { getPartName } from "./format.js";
import { navigate } from "./navigation.js";
import { createRoute, formatRoute, updateRoute } from "./route.js";

/**
 * Returns a click listener that navigates to `getTarget()`. The route is computed at the click,
 * because the same click may have just committed a filter's text.
 */
export const createLinkListener = (getTarget, transition) => (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return; // a new tab
  event.preventDefault();
  navigate(getTarget(), transition);
};

export function createLink(getTarget, { transition = "open", ...attributes }, ...children) {
  const onclick = createLinkListener(getTarget, transition);
  return createElement(
    "a",
    { href: formatRoute(getTarget()), onclick, ...attributes },
    ...children,
  );
}

/** Creates a button that changes the current view to the route `getTarget()`. */
export function createRouteButton(getTarget, attributes, text) {
  const onclick = () => navigate(getTarget(), "update");
  return createElement("button", { type: "button", onclick, ...attributes }, text);
}

export const createPartLink = (part) =>
  createLink(
    () => createRoute({ part: part.componentId }),
    { class: "part-number", "data-key": `part:${part.componentId}` },
    createElement("bdi", {}, getPartName(part)),
  );

export function createBrowseLink(name, value, ...children) {
  const filters = new Map([[name, { values: [value] }]]);
  return createLink(() => createRoute({ query: "", filters }), {}, ...children);
}

export const createHeading = (...children) => createElement("h1", { tabindex: -1 }, ...children);
export const createNote = (...children) => createElement("p", { class: "note" }, ...children);
export const createBadge = (text, style) =>
  createElement("span", { class: `badge ${style}` }, text);
export const createHiddenText = (text) => createElement("span", { class: "visually-hidden" }, text);

export const createNotice = (style, text, ...actions) =>
  createElement("div", { class: `notice ${style}` }, createElement("p", {}, text), ...actions);

export const createSection = (id, title, ...children) =>
  createElement(
    "section",
    { id, class: "card", "aria-labelledby": `${id}-title` },
    createElement("h2", { id: `${id}-title` }, title),
    ...children,
  );

export const createChip = (content, label, onclick) =>
  createElement(
    "li",
    { class: "chip" },
    createElement("span", {}, content),
    createElement("button", { "aria-label": `Remove ${label}`, onclick }, "×"),
  );

/** Wraps a wide table in a region that the keyboard can scroll. */
export const createScrollRegion = (label, table) =>
  createElement(
    "div",
    { class: "scroll-region", role: "region", "aria-label": label, tabindex: 0, "data-key": label },
    table,
  );

export function createPager({ label, page, hasNext, text, transition }) {
  const createPageLink = (title, rel, target, isEnabled) =>
    isEnabled
      ? createLink(
          () => updateRoute({ page: target }),
          { class: "button", rel, transition, "data-key": rel },
          title,
        )
      : createElement("a", { class: "button", role: "link", "aria-disabled": "true" }, title);
  return (
    (page > 1 || hasNext) &&
    createElement(
      "nav",
      { class: "pager", "aria-label": label },
      createPageLink("Previous", "prev", page - 1, page > 1),
      createElement("span", {}, text),
      createPageLink("Next", "next", page + 1, hasNext),
    )
  );
}

export function createCurlPanel(instance) {
  const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const url = quoteForShell(new URL("predict", location).href);
  const body = quoteForShell(JSON.stringify({ instances: [instance] }));
  return createElement(
    "details",
    { class: "request", "data-key": "request" },
    createElement("summary", {}, "This request on the command line"),
    createElement("pre", {}, `curl ${url} -d ${body}`),
  );
}
