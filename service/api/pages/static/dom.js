// Helpers for the document. Text only ever goes into it as text, never as markup.

export const one = (selector, within = document) => within.querySelector(selector);
export const all = (selector, within = document) => [...within.querySelectorAll(selector)];
export const parsePage = (html) => new DOMParser().parseFromString(html, "text/html");

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The service quotes a user's text, in which a backtick is only a backtick.
const QUOTE_OR_CODE = /((?<!\w)'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]+`)/;

/** Turns one of the service's sentences into nodes, with what is between backticks as code. */
export const prose = (text) =>
  text
    .split(QUOTE_OR_CODE)
    .map((part) => (/^`[^`]+`$/.test(part) ? element("code", {}, part.slice(1, -1)) : part));

/** Runs `work`, and shows in `place` why it failed, if it does. */
export async function reporting(place, work) {
  try {
    await work();
    place.replaceChildren();
  } catch (error) {
    place.replaceChildren(...prose(error.message));
    return error;
  }
}
