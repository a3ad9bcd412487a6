// The sections of the page, from the results' JSON.

const section = (id, title, ...children) => element("section", { id }, element("h2", {}, title), ...children);
const warningsOf = (...results) =>
  results.flatMap((result) => result?.warnings ?? []).map((text) => element("p", { class: "warning" }, text));
const figure = (title, value, remark) =>
  element("div", { class: "card" }, title, element("b", {}, value), element("small", {}, remark));
const gain = ({ gain_db: db }) => (db >= EXACT_DB ? "exact" : `${db < 0 ? "" : "+"}${db.toFixed(1)} dB`);
const atSpeed = (share) => (share == null ? "" : ` at ${times(share)} the speed`);
const bytes = (count) => (count < 1e6 ? `${brief(count / 1e3)} kB` : `${brief(count / 1e6)} MB`);
const nameColumns = [
  { title: "#", value: (layer) => layer.position, text: String },
  { title: "Layer", value: (layer) => layer.name },
  { title: "Op", value: (layer) => layer.op },
];
const numbered = (layers) => layers.map((layer, index) => ({ ...layer, position: index + 1 }));

const METRICS = {
  sqnr_db: ["SQNR", decibels], cosine: ["Cosine", (value) => value.toFixed(5)], agreement: ["Agreement", percent],
  accuracy: ["Accuracy", percent], recall: ["Recall", percent], precision: ["Precision", percent],
  iou: ["IoU", (value) => value.toFixed(3)], error_rate: ["Error rate", percent], kl: ["KL", brief], perplexity: ["Perplexity", brief],
};
const LOWER_IS_BETTER = ["error_rate", "kl", "perplexity"];

// Each metric has one card, for the output that is worst by it.
function metricCards({ metrics }) {
  const worst = new Map();
  for (const own of metrics.filter(({ metric, task }) => metric !== "cosine" || task === "embedding")) {
    const other = worst.get(own.metric);
    if (!other || own.value < other.value !== LOWER_IS_BETTER.includes(own.metric)) worst.set(own.metric, own);
  }
  return [...worst.values()].map((own) => {
    const [title, text] = METRICS[own.metric] ?? [own.metric, brief];
    const remarks = [own.low != null && `${text(own.low)} to ${text(own.high)}`, own.float_value != null && `was ${text(own.float_value)}`, own.output];
    return figure(title, text(own.value), remarks.filter(Boolean).join(", "));
  });
}

function verdictSection(verdict, warnings) {
  const figures = [
    ...(verdict.metrics.length ? metricCards(verdict) : [figure("Accuracy", "not measured")]),
    verdict.speedup == null
      ? figure("Speed", verdict.ms == null ? "not measured" : `${brief(verdict.ms)} ms`,
        (verdict.simulated || verdict.emulated) && "the target's hardware is not here")
      : figure("Speed", times(verdict.speedup), `${brief(verdict.ms)} ms against ${brief(verdict.float_ms)}${verdict.provider === "cpu" ? ", on one thread" : ""}`),
    verdict.fallbacks != null && figure("Fallbacks", `${verdict.fallbacks.length} nodes`, verdict.fallbacks.slice(0, 3).map(({ name, op }) => name || op).join(", ")),
    figure("Size", `${times(verdict.size_ratio)} smaller`, `${bytes(verdict.bytes)} against ${bytes(verdict.float_bytes)}`),
    verdict.memory_mb != null && figure("Memory", bytes(1e6 * verdict.memory_mb), verdict.float_memory_mb != null && `against ${bytes(1e6 * verdict.float_memory_mb)}`),
  ];
  const samples = `${verdict.samples} ${verdict.held_out ? "held-out " : ""}samples${verdict.held_out === false ? ", not held out" : ""}` +
    (verdict.state_kept ? ", with the state kept between them" : "");
  const tasks = [...new Set(verdict.tasks.map(({ task }) => task))].join(", ");
  return section("verdict", verdict.simulated ? "Simulated verdict" : "Verdict",
    verdict.samples > 0 && note(`Task: ${tasks}. On ${samples}, with 95% intervals: ${verdict.machine}`),
    element("div", { class: "figures" }, figures), warnings);
}

function frontierSection({ frontier, goals, goal_met: met, frontier_cost: minimize }) {
  const points = numbered(frontier);
  const config = element("pre", {});
  const pick = (point) => {
    config.textContent = point.config;
    rows.mark(point);
  };
  const rows = table([
    nameColumns[0],
    { title: "Score", value: (point) => point.score, text: precise },
    { title: "Cost", value: (point) => point.cost, text: (cost) => cost.toFixed(3) },
    { title: "Speed", value: (point) => point.speedup, text: times },
    { title: "Smaller", value: (point) => point.size_ratio, text: times },
    { title: "Layers", value: (point) => Object.entries(point.layers).map(([name, count]) => `${count} ${name}`).join(", ") },
    { title: "Goal", value: (point) => (point.chosen ? "chosen" : point.meets_goal ? "met" : "missed") },
  ], points, pick);
  pick(points.find((point) => point.chosen));
  const cards = goals.map((goal) =>
    figure(`${goal.goal} ${goal.bound}${goal.output ? `, of ${goal.output}` : ""}`, precise(goal.value),
      goal.low != null && `${precise(goal.low)} to ${precise(goal.high)}, at 95% confidence`));
  return section("frontier", met ? "Goal met" : "Goal missed", element("div", { class: "figures" }, cards),
    note(`The score of each model on the samples of the search, against its ${minimize} as a share of float's. Pick one to see its config.`),
    frontierPlot(points, goals), rows, config);
}

function diagnosisSection(diagnosis) {
  if (!diagnosis?.findings.length) return null;
  const cards = diagnosis.findings.map((finding) =>
    element("div", { class: "card finding" },
      element("h3", {}, `${finding.name}: ${finding.cause}`),
      note(`Alone, it leaves the output ${decibels(finding.output_sqnr_db)}: ${finding.evidence}.`),
      finding.remedies.map((remedy) =>
        element("div", { class: "remedy" }, element("span", {}, gain(remedy), atSpeed(remedy.speed)), element("code", {}, remedy.config)))));
  const samples = `On ${diagnosis.remedy_samples} samples`;
  return section("diagnosis", "What hurts most", cards, diagnosis.cure
    ? [
      note(`${samples}, this config gives ${gain({ gain_db: diagnosis.cure_gain_db })}${atSpeed(diagnosis.cure_speed)}. Save it, and run the command below.`),
      element("pre", { id: "cure" }, diagnosis.cure), element("pre", {}, diagnosis.cure_command),
    ]
    : diagnosis.baseline && note(`${samples}, no remedy beats the model that you have.`));
}

function layersSection(result) {
  const layers = numbered(result.layers);
  if (!layers.length) return null;
  const hasRun = layers.some((layer) => layer.sqnr_db != null);
  const detail = element("div", { class: "card", id: "layer" });
  const pick = (layer) => {
    const distribution = result.distributions?.[layer.position - 1];
    const covered = distribution?.covered;
    detail.replaceChildren(element("div", {}, element("h3", {}, `${layer.position}. ${layer.name}`),
      note(`${layer.op}, matched with ${layer.b.op} ${layer.b.name}.`, layer.notice && ` Note: ${layer.notice}.`,
        covered && ` Its quantizer clips at the dashed lines, ${brief(covered[0])} and ${brief(covered[1])}.`),
      distribution?.counts.length > 0 && distributionPlots(distribution)));
    rows.mark(layer);
    chart.mark(layer);
  };
  const sqnr = (title, key, colour) => ({
    title, value: (layer) => layer[key], text: decibels,
    paint: (cell, layer) => colour && layer[key] != null && bar(cell, (50 - layer[key]) / 50, colour),
  });
  const columns = [...nameColumns, { title: "Precision", value: (layer) => layer.precision }, sqnr("Weights", "weight_sqnr_db")];
  if (hasRun) columns.push(sqnr("Local", "local_sqnr_db", "local"), sqnr("Accumulated", "sqnr_db", "total"));
  const rows = table(columns, layers, pick);
  const chart = errorPlot(layers, hasRun ? [["sqnr_db", "total"], ["local_sqnr_db", "local"]] : [["weight_sqnr_db", "local"]], pick);
  const score = (layer) => (hasRun ? layer.local_sqnr_db : layer.weight_sqnr_db) ?? Infinity;
  pick(layers[result.diagnosis?.findings[0]?.layer] ?? layers.reduce((worst, layer) => (score(layer) < score(worst) ? layer : worst)));
  const legend = hasRun
    ? note("SQNR in running order; lower is worse, and has the longer bar. ", element("span", { class: "local" }, "Local"), " is what a layer adds by itself, and ",
      element("span", { class: "total" }, "accumulated"), " includes all before it. Pick a layer to see its values.")
    : note("SQNR of the weights, in running order; lower is worse. Activations need samples.");
  return section("layers", "Error by layer", legend, chart, detail, rows);
}

// The float operator that a kernel stands for.
const operationOf = (kernel) =>
  /Gemm|MatMul/.test(kernel) ? "Gemm, MatMul"
  : /^(Dynamic)?(De)?QuantizeLinear$/i.test(kernel) ? "Q, DQ"
  : kernel.replace(/^(QLinear|Nhwc|Fused|DynamicQuantize|Q(?=[A-Z]))|Integer$/g, "");

function timesSection({ times_a: first, times_b: second }) {
  const rows = new Map();
  for (const [side, kernels] of [["a", first], ["b", second]]) {
    for (const { kernel, calls, ms } of kernels) {
      const operation = operationOf(kernel);
      const row = rows.get(operation) ?? rows.set(operation, { operation }).get(operation);
      row[side] = { ms: ms + (row[side]?.ms ?? 0), kernels: [...(row[side]?.kernels ?? []), `${calls} ${kernel}`] };
    }
  }
  if (!rows.size) return null;
  const slowest = (row) => Math.max(row.a?.ms ?? 0, row.b?.ms ?? 0);
  const sorted = [...rows.values()].sort((a, b) => slowest(b) - slowest(a));
  const columns = (title, side, colour) => [
    { title, value: (row) => row[side]?.kernels.join(", ") },
    {
      title: "Time", value: (row) => row[side]?.ms, text: (ms) => `${ms.toFixed(3)} ms`,
      paint: (cell, row) => row[side] && bar(cell, row[side].ms / slowest(sorted[0]), colour),
    },
  ];
  return section("times", "Time by kernel", note("The kernels that the runtime really ran on one batch. Profiling adds a little to each."),
    table([{ title: "Operation", value: (row) => row.operation }, ...columns("Original", "a", "total"), ...columns("Quantized", "b", "local")], sorted));
}

function samplesSection(diagnosis, figures) {
  if (!diagnosis?.worst_samples.length) return null;
  return section("samples", "Worst samples",
    diagnosis.noisy_batches && element("p", { class: "warning" }, `Most of the noise is in ${diagnosis.noisy_batches} of the batches.`),
    table([
      { title: "Batch", value: (sample) => sample.index, text: String },
      { title: "Source", value: (sample) => sample.source },
      { title: "SQNR", value: (sample) => sample.sqnr_db, text: decibels },
      { title: "Share of the noise", value: (sample) => sample.share, text: percent, paint: (cell, sample) => bar(cell, sample.share, "local") },
    ], diagnosis.worst_samples), figures);
}

function unmatchedSection(result) {
  const nodes = ["a", "b"].flatMap((side) => result[`unmatched_${side}`].map((node) => ({ ...node, model: result[side] })));
  return nodes.length > 0 && section("unmatched", "Not matched",
    table([...nameColumns.slice(1), { title: "Model", value: (node) => node.model }], nodes));
}

function decisionsSection({ layers }) {
  const columns = [{ title: "Precision", value: (layer) => layer.precision }, { title: "Why", value: (layer) => layer.reason }];
  return layers.length > 0 && section("decisions", "Why each layer is as it is", table([...nameColumns, ...columns], numbered(layers)));
}

function shadowSections(result) {
  const layers = numbered(result.layers);
  const slots = Array.from({ length: result.slots }, (_, slot) => {
    const configs = [...new Set(layers.map((layer) => layer.candidates[slot]?.config).filter(Boolean))];
    return { slot, config: configs.length === 1 ? configs[0] : `${configs.length} configs` };
  });
  const columns = slots.map(({ slot, config }) => ({
    title: `${slot + 1}: ${config}`,
    value: (layer) => layer.candidates[slot]?.sqnr_db,
    text: (db, layer) => `${layer.best === slot + 1 ? "\u2605 " : ""}${decibels(db)}`,
    paint: (cell, layer) => {
      const candidate = layer.candidates[slot];
      if (candidate?.sqnr_db == null) return;
      const heat = clamp((50 - candidate.sqnr_db) / 35, 0, 1);
      cell.style.background = `color-mix(in srgb, var(--local) ${70 * heat}%, transparent)`;
      cell.classList.toggle("best", layer.best === slot + 1);
      cell.title = `${candidate.config}, which gives it ${candidate.precision}`;
    },
  }));
  const wins = slots.map(({ slot, config }) =>
    figure(`Candidate ${slot + 1}`, `best for ${layers.filter((layer) => layer.best === slot + 1).length}`, config));
  return [
    section("verdict", "Verdict", note(`${layers.length} layers on ${result.samples} samples, for ${result.target}`),
      element("div", { class: "figures" }, wins), warningsOf(result)),
    section("candidates", "Candidates", note("Mean SQNR of each layer on the float model's inputs. Darker is worse, and \u2605 is the best."),
      table([...nameColumns, ...columns], layers)),
    section("config", "The winners, as a config", element("pre", {}, result.config)),
  ];
}

const { quantize, compare, shadow } = JSON.parse(document.getElementById("data").textContent);
const title = shadow ? "Candidates for each layer" : quantize ? `${compare.a}, quantized for ${quantize.target}` : `${compare.b} against ${compare.a}`;
document.title = title;
const figures = document.getElementById("figures");
document.querySelector("main").replaceChildren();
fill(document.querySelector("main"), {}, [
  element("h1", {}, title),
  shadow ? shadowSections(shadow) : [
    verdictSection((quantize ?? compare).verdict, warningsOf(quantize, compare)),
    quantize?.frontier && frontierSection(quantize),
    diagnosisSection(compare.diagnosis),
    layersSection(compare),
    timesSection(compare),
    samplesSection(compare.diagnosis, figures),
    unmatchedSection(compare),
    quantize && decisionsSection(quantize),
  ],
]);
