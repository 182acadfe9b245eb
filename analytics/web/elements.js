// The page's data, and DOM helpers that insert strings as text, never as markup.
"use strict";

const getElement = (id) => document.getElementById(id);
const DATA = JSON.parse(getElement("data").textContent);

/** Creates an element. `on...` attributes are listeners; null and false are omitted. */
function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const isPresent = (value) => value != null && value !== false;
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(isPresent));
  return element;
}

const formatNumber = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
