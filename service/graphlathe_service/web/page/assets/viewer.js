// On starting, Netron looks its user's country up, reports to an analytics service, and stops working once it is half
// a year old. Here it does none of that.
const preload = window.exports.preload;
window.exports.preload = (then) =>
  preload((value, error) => {
    if (!error) {
      Object.assign(window.exports.browser.Host.prototype, {
        async view(view) {
          this._view = view;
        },
        event() {},
        exception() {},
        openURL() {},
      });
    }
    then(value, error);
  });

// It also takes the focus once it has drawn a graph, which would cut off whoever is typing on the page around it.
for (const { prototype } of [HTMLElement, SVGElement]) {
  const focus = prototype.focus;
  prototype.focus = function (options) {
    if (document.hasFocus()) focus.call(this, options);
  };
}
