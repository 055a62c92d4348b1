// Runs in Netron's frame, and adapts it.

// On starting, Netron looks its user's country up, reports to an analytics service, and stops working once it is half
// a year old. Here it does none of that.
function keepToItself(Host) {
  Object.assign(Host.prototype, {
    async view(view) {
      this._view = view;
    },
    event() {},
    exception() {},
    openURL() {},
  });
}

/** The server has noted each change in its node's metadata. It becomes rows in the node, and data for the page. */
function markChanges(Node) {
  const build = Node.prototype.build;
  Node.prototype.build = function (...given) {
    const noted = (key) => this.value?.metadata?.find((entry) => entry.name === key)?.value;
    const [change, rules] = [noted("change"), noted("rules")];
    if (change) {
      const list = this.list();
      list.on("click", () => this.context.activate(this.value, "target"));
      for (const [index, rule] of rules.split(", ").slice(-3).entries()) {
        list.add(Object.assign(list.argument(index ? "and" : change, rule), { separator: rule && " by " }));
      }
    }
    build.apply(this, given);
    const value = this.value?.outputs?.flatMap((output) => output.value).find((each) => each.name)?.name;
    Object.assign(this.element.dataset, value && { value }, change && { change, rules });
  };
}

function announceDrawing(View) {
  const show = View.prototype.show;
  View.prototype.show = function (...given) {
    show.apply(this, given);
    if (this.target) window.frameElement?.dispatchEvent(new Event("drawn"));
  };
}

const preload = window.exports.preload;
window.exports.preload = (then) =>
  preload(async (value, error) => {
    if (!error) {
      keepToItself(window.exports.browser.Host);
      markChanges((await import("./netron/grapher.js")).Node);
      announceDrawing(window.exports.view.View);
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
