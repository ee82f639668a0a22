// Stands in for the <style> elements of xterm.js, which the content security policy forbids. See ../vendor.py.

class AdoptedStyle extends HTMLElement {
  #sheet = new CSSStyleSheet();

  /** @override */
  get textContent() {
    return "";
  }

  /** @override @param {string} rules */
  set textContent(rules) {
    this.#sheet.replaceSync(rules);
  }

  connectedCallback() {
    document.adoptedStyleSheets = [...document.adoptedStyleSheets, this.#sheet];
  }

  disconnectedCallback() {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((sheet) => sheet !== this.#sheet);
  }
}

customElements.define("adopted-style", AdoptedStyle);
