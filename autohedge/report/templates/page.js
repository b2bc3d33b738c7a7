"use strict";

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const charts = JSON.parse(byId("charts").textContent);

// One of a row of buttons is pressed at a time, the first to begin with.
function choose(rowId, onChoice) {
  const buttons = [...byId(rowId).querySelectorAll("button")];
  buttons.forEach((button, index) => button.addEventListener("click", () => {
    buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
    onChoice(index, button.value);
  }));
  buttons[0].click();
}

function draw(id, traces, yaxis, layout = {}) {
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true };
  return Plotly.react(id, traces, {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11.5, color: colour("quiet") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { t: 6, r: 6, b: 24, l: 10 },
    showlegend: traces.length > 1,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("ink") } },
    // On a touch screen a drag must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, type: "date", showgrid: false, tickangle: 0, nticks: byId(id).clientWidth > 500 ? 9 : 4 },
    yaxis: { ...axis, ticklabelstandoff: 6, ...yaxis },
    ...layout,
  }, { displayModeBar: false, responsive: true });
}

function line(name, points, tint, style = {}) {
  const mode = new Set(points.x).size > 1 ? "lines" : "markers";
  return { ...points, name, mode, line: { color: colour(tint), width: 1.3, ...style } };
}

function area(name, points, tint) {
  const trace = line(name, points, tint, { width: 1 });
  return { ...trace, fill: "tozeroy", fillcolor: `${colour(tint)}26` };
}

function drawAccount() {
  const dollars = { tickformat: "$,~f", hoverformat: "$,.2f" };
  const share = { tickformat: ".2~%", hoverformat: ".2%", rangemode: "tozero" };
  const { days } = charts;
  draw("equity", [
    charts.holding && line("Holding", charts.holding, "holding"),
    { ...line("This account", charts.account, "account", { width: 2.4 }), legendrank: 1 },
    charts.rules && line("Rules desk", charts.rules, "rules", { width: 1.1 }), // on top: they may coincide
  ].filter(Boolean), dollars);
  draw("drawdown", [area("Drawdown", charts.drawdown, "down")], { ...share, autorangeoptions: { include: -0.001, maxallowed: 0 } });
  draw("exposure", [area("Invested", charts.exposure, "account")], { ...share, autorangeoptions: { include: 0.01, minallowed: 0 } });
  const deepest = Math.min(-1, ...days.limit, ...days.lowest);
  const limit = line("Limit", { x: days.x, y: days.limit }, "down", { dash: "dot", shape: "hvh" });
  draw("days", [
    { type: "bar", name: "Lowest", x: days.x, y: days.lowest, marker: { color: `${colour("down")}55` } },
    { type: "bar", name: "Close", showlegend: false, x: days.x, y: days.pnl, marker: { color: days.pnl.map((usd) => colour(usd < 0 ? "down" : "up")) } },
    { ...limit, marker: { symbol: "line-ew-open", size: 120 } },
  ], { ...dollars, nticks: 7, range: [1.1 * deepest, Math.max(-0.1 * deepest, 1.1 * Math.max(...days.pnl))] }, { barmode: "overlay", bargap: days.x.length > 90 ? 0 : 0.3 });
  if (days.x.length < 5) Plotly.relayout("days", { "xaxis.type": "category" });
}

function drawToken(index) {
  const { prices, stops, buys, sales } = charts.tokens[index];
  const fills = (name, points, symbol, tint) => ({
    ...points, name, mode: "markers", hovertemplate: `${name} %{text}<br>%{x} at $%{y:.6~r}<extra></extra>`,
    marker: { symbol, size: points.x.length > 60 ? 7 : 11, color: colour(tint), line: { color: colour("card"), width: 0.6 } },
  });
  draw("prices", [
    line("Price", prices, "holding"),
    line("Stop", stops, "rules", { shape: "hv", width: 1.6 }),
    fills("Buy", buys, "triangle-up", "up"),
    fills("Sale", sales, "triangle-down", "down"),
  ], { tickprefix: "$", tickformat: ",.6~r" }, { hovermode: "closest" });
}

function showDecision(id) {
  const decision = byId(id);
  if (!decision) return;
  byId("search").value = "";
  byId("kinds").querySelector("button").click();
  decision.open = true;
  decision.scrollIntoView({ block: "center" });
}

function filterDecisions() {
  const kind = byId("kinds").querySelector("[aria-pressed=true]").value;
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const all = [...byId("decisions").children];
  for (const each of all) {
    const text = each.textContent.toLowerCase();
    each.hidden = (kind && each.dataset.kind !== kind) || !words.every((word) => text.includes(word));
  }
  byId("matches").textContent = `${all.filter((each) => !each.hidden).length} shown.`;
}

if (byId("decisions")) {
  choose("kinds", filterDecisions);
  byId("search").addEventListener("input", filterDecisions);
}
if (charts) drawAccount();
if (byId("tokens")) {
  choose("tokens", drawToken);
  byId("prices").on("plotly_click", ({ points }) => showDecision(`o${points[0].customdata}`));
}
