// Keeps a click on the element that it was aimed at, although views are replaced asynchronously.

const CONTROLS = "a, button, summary, label, [type=checkbox]";
let isPointerDown = false;
let wasControlClicked = false;
const releaseCallbacks = [];

/** A click is lost if its element is replaced between the press and the release. */
export async function waitForPointerRelease() {
  while (isPointerDown) await new Promise((resolve) => releaseCallbacks.push(resolve));
}

function trackPointer(event) {
  isPointerDown = event.type.startsWith("pointer") && event.buttons === 1;
  // A timer runs after the click event that follows the release.
  if (!isPointerDown) releaseCallbacks.splice(0).forEach((resolve) => setTimeout(resolve));
}

/** The second click of a double click would act on whatever the first one put under the pointer. */
function ignoreRepeatedClick(event) {
  if (event.detail <= 1) wasControlClicked = Boolean(event.target.closest(CONTROLS));
  else if (wasControlClicked) {
    event.preventDefault();
    event.stopPropagation();
  }
}

// The last three detect a release that a drag or a menu has consumed.
for (const type of ["pointerdown", "pointerup", "pointercancel", "pointermove", "keydown"]) {
  addEventListener(type, trackPointer, { capture: true });
}
for (const type of ["mousedown", "click"]) {
  addEventListener(type, ignoreRepeatedClick, { capture: true });
}
