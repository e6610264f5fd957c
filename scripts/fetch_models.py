"""Download the pretrained models that tests use into the Hugging Face cache. The tests themselves have no network."""

from huggingface_hub import snapshot_download

RESNET, MINILM = "microsoft/resnet-50", "sentence-transformers/all-MiniLM-L6-v2"
FILES = ["config.json", "model.safetensors", "tokenizer*.json", "special_tokens_map.json", "vocab.txt"]

if __name__ == "__main__":
    for name in RESNET, MINILM:
        print(snapshot_download(name, allow_patterns=FILES))
