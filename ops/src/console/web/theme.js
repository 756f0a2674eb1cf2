// The button that overrides the system's choice of light or dark.

const THEMES = ["auto", "light", "dark"];
const KEY = "stylus.theme";

/** @param {HTMLElement} button */
export function offerThemes(button) {
  let theme = THEMES.find((it) => it === remembering(() => localStorage.getItem(KEY))) ?? "auto";
  const apply = () => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  button.addEventListener("click", () => {
    theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    remembering(() => localStorage.setItem(KEY, theme));
    apply();
  });
  apply();
}

/** A browser may forbid storage, and then the choice lasts as long as the page. @param {() => unknown} use */
function remembering(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
