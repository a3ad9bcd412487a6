"""Small language models in the layouts that people have, and a driver for them that uses ONNX Runtime alone."""

import json
from pathlib import Path

import numpy as np
import onnx
from support import build, session

VOCABULARY, WIDTH, HEADS, HEAD_SIZE, INNER, LAYERS = 256, 64, 4, 16, 160, 2
END = 1


def write_json(path, fields):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(fields))


def write_tokenizer(folder, pairs=False):
    """The word "w7" is the token 7."""

    def part(name, side):
        return {"SpecialToken" if name == "w1" else "Sequence": {"id": name, "type_id": side}}

    template = {
        "type": "TemplateProcessing",
        "single": [part("A", 0), part("w1", 0)],
        "pair": [part("A", 0), part("w1", 0), part("B", 1), part("w1", 1)],
        "special_tokens": {"w1": {"id": "w1", "ids": [END], "tokens": ["w1"]}},
    }
    fields = {
        "version": "1.0",
        "added_tokens": [],
        # A tokenizer's own limit must not cut a running text short.
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": template if pairs else None,
        "model": {"type": "WordLevel", "vocab": {f"w{i}": i for i in range(VOCABULARY)}, "unk_token": "w0"},
    }
    write_json(Path(folder, "tokenizer.json"), fields)


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def draw_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(2, VOCABULARY, count)


def write_text(path="text.txt", lines=300, length=12, seed=0):
    Path(path).write_text("".join(words(line) + "\n" for line in draw_tokens((lines, length), seed)))


def weights(blocks):
    """As in trained models, the table is nearly of low rank, and a few channels of each norm are far larger."""
    rng = np.random.default_rng(5)
    table = rng.normal(size=(VOCABULARY, 8)) @ rng.normal(size=(8, WIDTH)) / 3
    found = {"table": (table + rng.normal(size=table.shape) / 3) / 3, "last": rng.normal(size=WIDTH)}
    for block in blocks:
        gain = np.where(rng.random(WIDTH) < 0.08, 4, rng.uniform(0.3, 1, WIDTH))
        found |= {f"{block}_{name}": rng.normal(size=(WIDTH, WIDTH)) / 20 for name in "qkvo"}
        found |= {f"{block}_{name}": rng.normal(size=(WIDTH, INNER)) / 12 for name in ("gate", "up")}
        found |= {f"{block}_down": rng.normal(size=(INNER, WIDTH)) / 40, f"{block}_gain": gain}
        found |= {f"{block}_gain2": gain[::-1].copy()}
    return found | {
        "two": 2.0,
        "one": 1.0,
        "tiny": 1e-6,
        "least": -1e9,
        "zero": 0.0,
        "axis": 1,
        "middle": [1],
        "end": [2],
    }


def rms_norm(out, x, gain):
    return f"""{out}_2 = Pow({x}, two)  {out}_m = ReduceMean<axes=[-1]>({out}_2)  {out}_e = Add({out}_m, tiny)
        {out}_s = Sqrt({out}_e)  {out}_i = Div(one, {out}_s)
        {out}_n = Mul({x}, {out}_i)  {out} = Mul({gain}, {out}_n) """


def product(out, x, block, name):
    return f'["/{block}/{name}/MatMul"] {out} = MatMul({x}, {block}_{name}) '


def gated(out, x, block):
    return f"""{product(f"{out}_g", x, block, "gate")} {product(f"{out}_u", x, block, "up")}
        {out}_s = Sigmoid({out}_g)  {out}_a = Mul({out}_g, {out}_s)  {out}_h = Mul({out}_a, {out}_u)
        {product(out, f"{out}_h", block, "down")}"""


def attention_block(out, x, block, keys, values, projections, penalty="zero"):
    """It has one head. `projections` make the keys and the values of the normalized input, which is OUT_in."""
    return f"""{rms_norm(f"{out}_in", x, f"{block}_gain")} {product(f"{out}_q", f"{out}_in", block, "q")} {projections}
        {out}_t = Transpose<perm=[0,2,1]>({keys})  {out}_s = MatMul({out}_q, {out}_t)  {out}_m = Add({out}_s, {penalty})
        {out}_p = Softmax({out}_m)  {out}_w = MatMul({out}_p, {values})  {product(f"{out}_o", f"{out}_w", block, "o")}
        {out}_r = Add({x}, {out}_o)  {rms_norm(f"{out}_x", f"{out}_r", f"{block}_gain2")}
        {gated(f"{out}_f", f"{out}_x", block)}  {out} = Add({out}_r, {out}_f) """


def cached(out, block, source, kind, has_past):
    """Makes OUT_key and OUT_value."""
    return "".join(
        product(f"{out}_new{side}", source, block, side[0])
        + (
            f'{out}_{side} = Concat<axis=1>("past_key_values.{kind}.{side}", {out}_new{side}) '
            if has_past
            else f"{out}_{side} = Identity({out}_new{side}) "
        )
        for side in ("key", "value")
    )


def ports(prefix, kinds, shape=f"b,n,{WIDTH}"):
    return "".join(f', float[{shape}] "{prefix}.{kind}.{side}"' for kind in kinds for side in ("key", "value"))


def save(path, graph, constants, **options):
    model = build(graph, **options, **constants)
    used = set(
        onnx.printer.to_text(model.graph)
        .partition("{")[2]
        .replace(",", " ")
        .replace("(", " ")
        .replace(")", " ")
        .split()
    )
    kept = [tensor for tensor in model.graph.initializer if tensor.name in used]
    model.graph.ClearField("initializer")
    model.graph.initializer.extend(kept)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return model


def optimum_decoder(folder="model", name="model.onnx", extra_input=""):
    """Its norms are spelled out, and its head is the table's transpose."""
    body = "".join(
        attention_block(
            f"x{i + 1}",
            f"x{i}",
            f"b{i}",
            f"c{i}_key",
            f"c{i}_value",
            cached(f"c{i}", f"b{i}", f"x{i + 1}_in", i, True),
            "penalty",
        )
        + f'"present.{i}.key" = Identity(c{i}_key)  "present.{i}.value" = Identity(c{i}_value) '
        for i in range(LAYERS)
    )
    graph = f"""(int64[b,s] input_ids, int64[b,t] attention_mask, int64[b,s] position_ids {extra_input}
            {ports("past_key_values", range(LAYERS), f"b,p,{WIDTH}")})
        => (float[b,s,{VOCABULARY}] logits {ports("present", range(LAYERS), f"b,t,{WIDTH}")}) {{
        counts = CumSum<exclusive=1>(attention_mask, axis)  columns = Unsqueeze(counts, middle)
        rows = Unsqueeze(position_ids, end)  later = Greater(columns, rows)  penalty = Where(later, least, zero)
        ["/embed/Gather"] x0 = Gather(table, input_ids)  {body} {rms_norm("final", f"x{LAYERS}", "last")}
        head = Transpose(table)  ["/head/MatMul"] logits = MatMul(final, head) }}"""
    save(Path(folder, name), graph, weights([f"b{i}" for i in range(LAYERS)]))
    write_json(Path(folder, "config.json"), {"architectures": ["LlamaForCausalLM"], "max_position_embeddings": 64})
    write_tokenizer(folder)


def genai_decoder(folder="model"):
    """It has the runtime's own operators, weights in a second file, and caches that only its config explains."""
    body = "n0 = SimplifiedLayerNormalization(x0, b0_gain) "
    for i in range(LAYERS):
        block, following = f"b{i}", f"b{i + 1}_gain" if i + 1 < LAYERS else "last"
        body += f"""{"".join(product(f"{name}{i}", f"n{i}", block, name) for name in "qkv")}
            a{i}, "out.{i}.key", "out.{i}.value" = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=4>(
                q{i}, k{i}, v{i}, "in.{i}.key", "in.{i}.value", lengths, total)
            {product(f"o{i}", f"a{i}", block, "o")}
            m{i}, , , r{i} = com.microsoft.SkipSimplifiedLayerNormalization(x{i}, o{i}, {block}_gain2)
            {gated(f"f{i}", f"m{i}", block)}
            n{i + 1}, , , x{i + 1} = com.microsoft.SkipSimplifiedLayerNormalization(r{i}, f{i}, {following}) """
    graph = f"""(int64[b,s] input_ids, int64[b,t] attention_mask {ports("in", range(LAYERS), "b,4,p,size")})
        => (float[b,s,{VOCABULARY}] logits {ports("out", range(LAYERS), "b,4,t,size")}) {{
        sums = ReduceSum<keepdims=0>(attention_mask, middle)  less = Sub(sums, axis)  lengths = Cast<to=6>(less)
        extents = Shape(attention_mask)  extent = Gather(extents, axis)  total = Cast<to=6>(extent)
        ["/embed/Gather"] x0 = Gather(table, input_ids)  {body}
        head = Transpose(table)  ["/head/MatMul"] logits = MatMul(n{LAYERS}, head) }}"""
    path = Path(folder, "model.onnx")
    model = save(path, graph, weights([f"b{i}" for i in range(LAYERS)]), domains=["com.microsoft"])
    onnx.save(model, path, save_as_external_data=True, location="model.onnx.data")
    names = {
        side: {f"{time}_{kind}_names": f"{prefix}.%d.{kind}" for kind in ("key", "value")}
        for side, time, prefix in [("inputs", "past", "in"), ("outputs", "present", "out")]
    }
    decoder = {"filename": "model.onnx", "head_size": HEAD_SIZE, **names}
    write_json(Path(folder, "genai_config.json"), {"model": {"context_length": 64, "decoder": decoder}})
    write_tokenizer(folder)


def decoder_step(tag, has_past):
    """Returns the nodes of a decoder that reads one token, and the names of its results."""
    own, cross = f"{tag}own", f"{tag}cross"
    kept = "".join(f'{cross}_{side} = Identity("past_key_values.0.encoder.{side}") ' for side in ("key", "value"))
    own_cache = cached(own, "own", f"{tag}1_in", "0.decoder", has_past)
    cross_cache = kept if has_past else cached(cross, "cross", "encoder_hidden_states", "", False)
    nodes = f"""["/decoder/embed/Gather"] {tag}0 = Gather(table, input_ids)
        {attention_block(f"{tag}1", f"{tag}0", "own", f"{own}_key", f"{own}_value", own_cache, f"{tag}penalty")}
        {attention_block(f"{tag}2", f"{tag}1", "cross", f"{cross}_key", f"{cross}_value", cross_cache)}
        {rms_norm(f"{tag}3", f"{tag}2", "last")} {tag}head = Transpose(table)
        ["/decoder/head/MatMul"] {tag}logits = MatMul({tag}3, {tag}head) """
    causal = f"""{tag}ones = Equal(input_ids, input_ids)  {tag}whole = Cast<to=7>({tag}ones)
        {tag}at = CumSum({tag}whole, axis)
        {tag}columns = Unsqueeze({tag}at, middle)  {tag}rows = Unsqueeze({tag}at, end)
        {tag}later = Greater({tag}columns, {tag}rows)  {tag}penalty = Where({tag}later, least, zero) """
    results = [f"{tag}logits", *(f"{kind}_{side}" for kind in (own, cross) for side in ("key", "value"))]
    return (f"{tag}penalty = Identity(zero) " if has_past else causal) + nodes, results


def encoder_decoder(folder="model", hears=False):
    """It has all four files that optimum writes. One that hears takes Whisper's features of two seconds."""
    constants = weights(["encoder", "own", "cross"]) | {"mel": np.random.default_rng(1).normal(size=(80, WIDTH)) / 4}
    source, start = (
        "int64[b,s] input_ids, int64[b,s] attention_mask",
        '["/encoder/embed/Gather"] x = Gather(table, input_ids)',
    )
    if hears:
        source = "float[b,80,200] input_features"
        start = """pooled = AveragePool<kernel_shape=[20], strides=[20]>(input_features)
            frames = Transpose<perm=[0,2,1]>(pooled)  x = MatMul(frames, mel)"""
    block = attention_block("y", "x", "encoder", "c_key", "c_value", cached("c", "encoder", "y_in", "", False))
    graph = (
        f"({source}) => (float[b,s,{WIDTH}] last_hidden_state) {{ {start} {block} last_hidden_state = Identity(y) }}"
    )
    save(Path(folder, "encoder_model.onnx"), graph, constants)

    kinds = ["0.decoder", "0.encoder"]
    names = ["logits", *(f'"present.{kind}.{side}"' for kind in kinds for side in ("key", "value"))]
    states = f", float[b,e,{WIDTH}] encoder_hidden_states"
    pasts = ports("past_key_values", kinds[:1], f"b,p,{WIDTH}") + ports("past_key_values", kinds[1:], f"b,e,{WIDTH}")

    def write(name, inputs, nodes, count=5):
        outputs = ", ".join(f"float[?,?,?] {each}" for each in names[:count])
        save(Path(folder, name), f"(int64[b,s] input_ids {inputs}) => ({outputs}) {{ {nodes} }}", constants)

    branches = {}
    for name, has_past, count in [("decoder_model.onnx", False, 5), ("decoder_with_past_model.onnx", True, 3)]:
        nodes, results = decoder_step("t" if has_past else "f", has_past)
        copies = " ".join(f"{port} = Identity({result})" for port, result in zip(names[:count], results, strict=False))
        write(name, pasts if has_past else states, nodes + copies, count)
        branches[has_past] = f"g{count} () => ({', '.join(f'float[?,?,?] {each}' for each in results)}) {{ {nodes} }}"
    choice = f"{', '.join(names)} = If<then_branch={branches[True]}, else_branch={branches[False]}>(use_cache_branch)"
    write("decoder_model_merged.onnx", f"{states} {pasts}, bool[1] use_cache_branch", choice)
    write_json(Path(folder, "config.json"), {"decoder_start_token_id": 0, "eos_token_id": END, "n_positions": 13})
    if hears:
        write_json(Path(folder, "preprocessor_config.json"), {"chunk_length": 2})
    write_tokenizer(folder, pairs=True)


class Driver:
    """Reads tokens through a folder's decoder, one call after another."""

    def __init__(self, folder, decoders=("model.onnx",), source=None, optimize=True):
        self.sessions = [session(str(Path(folder, name)), optimize) for name in decoders]
        self.known, self.seen = {}, 0
        if source is not None:
            self.known["encoder_hidden_states"] = session(str(Path(folder, "encoder_model.onnx"))).run(None, source)[0]

    def logits(self, tokens):
        running, total = self.sessions[-1 if self.seen else 0], self.seen + len(tokens)
        self.known |= {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, total), "i8")}
        self.known |= {"position_ids": np.arange(self.seen, total)[None], "use_cache_branch": np.array([self.seen > 0])}
        self.seen, feeds = total, {}
        for port in running.get_inputs():
            shape = (1, HEADS, 0, HEAD_SIZE) if len(port.shape) == 4 else (1, 0, WIDTH)
            feeds[port.name] = self.known.get(port.name, np.zeros(shape, "i1" if "int8" in port.type else "f4"))
        for port, value in zip(running.get_outputs(), running.run(None, feeds), strict=True):
            self.known[port.name.replace("present", "past_key_values").replace("out.", "in.")] = value
        return self.known["logits"][0].astype("f8")

    def generate(self, prompt, count):
        tokens = [int(self.logits(prompt)[-1].argmax())]
        while len(tokens) < count and not ("encoder_hidden_states" in self.known and tokens[-1] == END):
            tokens.append(int(self.logits(tokens[-1:])[-1].argmax()))
        return tokens


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergence(want, got):
    return float((np.exp(log_softmax(want)) * (log_softmax(want) - log_softmax(got))).sum(-1).mean())


def kl(folder="out", reference="model", optimize=True):
    """On tokens that no job has seen."""
    texts = draw_tokens((12, 48), seed=9)
    return divergence(
        *(np.array([Driver(each, optimize=optimize).logits(text) for text in texts]) for each in (reference, folder))
    )
