"""Quantizes a sentence encoder from the Hugging Face hub on a generator.

    pip install bitwright huggingface_hub tokenizers~=1.0
    python examples/text_encoder.py OUT.onnx

The samples are the paragraphs of Python's own help. Use a few hundred texts of your own.
"""

import sys
from pydoc_data.topics import topics

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import bitwright

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()

paragraphs = [paragraph for topic in topics.values() for paragraph in topic.split("\n\n") if len(paragraph) > 200]
samples = (
    {"input_ids": [text.ids], "attention_mask": [text.attention_mask], "token_type_ids": [text.type_ids]}
    for text in map(tokenizer.encode, paragraphs[:100])
)

result = bitwright.quantize(model, samples)
result.save(sys.argv[1])
print(result)
