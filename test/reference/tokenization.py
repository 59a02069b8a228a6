"""What `transformers` makes of the cases that test/interop/tokenizers.test.ts writes to the file that it names."""

import json
import sys

import tokenizers
import transformers

transformers.logging.set_verbosity_error()


def in_utf16(text, offsets):
    """Python counts code points, where JavaScript counts UTF-16 units."""
    return [len(text[:offset].encode("utf-16-le")) // 2 for offset in offsets]


def encode(tokenizer, texts, options):
    batch = tokenizer(texts, **options)
    result = dict(batch)
    result["word_ids"] = [batch.word_ids(row) for row in range(len(batch["input_ids"]))]
    result["sequence_ids"] = [batch.sequence_ids(row) for row in range(len(batch["input_ids"]))]
    return result


def describe(tokenizer, texts, messages):
    batch = tokenizer(texts, return_offsets_mapping=True)
    roles = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"]
    chat = tokenizer.chat_template and [
        tokenizer.apply_chat_template(messages, tokenize=False, **{flag: True})
        for flag in ["add_generation_prompt", "continue_final_message"]
    ]
    return {
        "ids": batch["input_ids"],
        "offsets": [[in_utf16(text, pair) for pair in row] for text, row in zip(texts, batch["offset_mapping"])],
        "words": [batch.word_ids(row) for row in range(len(texts))],
        "decoded": [tokenizer.decode(ids, skip_special_tokens=i % 2 == 1) for i, ids in enumerate(batch["input_ids"])],
        "settings": {
            "special": [getattr(tokenizer, f"{role}_token_id") for role in roles],
            "length": len(tokenizer),
            "modelMaxLength": tokenizer.model_max_length,
            "paddingSide": tokenizer.padding_side,
            "chat": chat,
        },
    }


def run_definition(definition, texts):
    encodings = tokenizers.Tokenizer.from_str(json.dumps(definition)).encode_batch(texts)
    return [
        {"ids": each.ids, "offsets": [in_utf16(text, pair) for pair in each.offsets], "words": each.word_ids}
        for text, each in zip(texts, encodings)
    ]


with open(sys.argv[1], encoding="utf-8") as file:
    cases = json.load(file)
texts, messages = cases["texts"], cases["messages"]
results = {"definitions": {name: run_definition(each, texts) for name, each in cases["definitions"].items()}}
for name, folder in cases["saved"].items():
    # AutoTokenizer drops the stage of SmolLM2's tokenizer.json that splits digits, which the model was trained with.
    loader = transformers.PreTrainedTokenizerFast if "SmolLM2" in name else transformers.AutoTokenizer
    tokenizer = loader.from_pretrained(name)
    results[name] = describe(tokenizer, texts, messages)
    results[name]["saved"] = describe(transformers.AutoTokenizer.from_pretrained(folder), texts, messages)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    results[name]["batches"] = [encode(tokenizer, *batch) for batch in cases["batches"]]
print(json.dumps(results))
