// Replaces the displayed view. Elements with equal `data-key` attributes are the same control, and
// keep their focus, uncommitted text, expansion and scroll offsets.

const main = document.querySelector("main");
const findByKey = (key) => main.querySelector(`[data-key="${CSS.escape(key)}"]`);

export const INITIAL_VIEW_STATE = Object.freeze({ scrollY: 0, focusKey: null, elements: [] });

/** True while elements are being removed, which makes browsers dispatch `focusout`. */
export let isRendering = false;

/** Returns what the user has done to the view without changing the route. */
export const getViewState = () => ({
  scrollY,
  focusKey: document.activeElement.dataset.key ?? null,
  elements: [...main.querySelectorAll("[data-key]")]
    .map((element) => [element.dataset.key, getElementState(element)])
    .filter(([, properties]) => Object.keys(properties).length),
});

const getElementState = ({ open, scrollLeft, scrollTop, type, value, defaultValue }) => ({
  ...(open !== undefined && { open }),
  ...(type === "text" && value !== defaultValue && { value }),
  ...(scrollLeft && { scrollLeft }),
  ...(scrollTop && { scrollTop }),
});

/** Renders `elements` with the current view's state, and keeps the focused control in position. */
export function updateView(elements) {
  const focused = document.activeElement;
  const { top, bottom } = focused.getBoundingClientRect();
  const { selectionStart, selectionEnd } = focused;
  const state = getViewState();
  renderView(elements, state);
  const successor = findByKey(state.focusKey);
  if (successor?.type === "text") successor.setSelectionRange(selectionStart, selectionEnd);
  // The content above the control may have another height now.
  if (successor === document.activeElement && bottom > 0 && top < innerHeight) {
    scrollBy(0, successor.getBoundingClientRect().top - top);
  }
}

export function renderView(elements, state) {
  isRendering = true;
  main.replaceChildren(...elements.flat().filter(Boolean));
  isRendering = false;
  for (const [key, properties] of state.elements) Object.assign(findByKey(key) ?? {}, properties);
  // A control in the page's header keeps the focus. The heading gets it if no control can.
  for (const element of [findByKey(state.focusKey), main.querySelector("h1")]) {
    if (document.activeElement === document.body) element?.focus({ preventScroll: true });
  }
  scrollTo(0, state.scrollY);
}
