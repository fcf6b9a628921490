"""Search a folder of notes by meaning. The embeddings stay on disk, so each note is embedded only once.

pip install ".[langchain]" langchain-huggingface sentence-transformers
python examples/note_search.py notes.knn sync examples/notes
python examples/note_search.py notes.knn ask "my bread came out flat"
"""

import argparse
import hashlib
import re
import sys
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings

import knnstore
from knnstore.langchain import KnnVectorStore

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def load_model() -> Embeddings:
    from langchain_huggingface import HuggingFaceEmbeddings

    return HuggingFaceEmbeddings(model_name=MODEL)


def read_paragraphs(folder: Path) -> dict[str, Document]:
    """The paragraphs of every .md and .txt file, by an ID that changes when the paragraph does."""
    files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".md", ".txt") and file.is_file())
    if not files:
        sys.exit(f"there are no .md or .txt files in {folder}")
    paragraphs = {}
    for file in files:
        source = file.relative_to(folder).as_posix()
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            sys.exit(f"{file} is not UTF-8 text")
        for paragraph in filter(None, map(str.strip, re.split(r"\n\s*\n", text))):
            key = hashlib.sha256(f"{source}\0{paragraph}".encode()).hexdigest()
            paragraphs[key] = Document(paragraph, id=key, metadata={"source": source})
    return paragraphs


def sync(path: Path, folder: Path) -> None:
    """Make the store match the folder: embed new paragraphs, and drop those that are gone."""
    paragraphs = read_paragraphs(folder)
    with KnnVectorStore(path, load_model()) as notes:
        stored = set(notes.store.ids())
        added = notes.add_documents([document for key, document in paragraphs.items() if key not in stored])
        gone = list(stored - paragraphs.keys())
        notes.delete(gone)
    print(f"{len(added)} paragraphs added, {len(gone)} removed, {len(paragraphs)} in all")


def ask(path: Path, question: str, k: int) -> None:
    with KnnVectorStore(path, load_model(), mode="r") as notes:
        for document, score in notes.similarity_search_with_relevance_scores(question, k):
            print(f"{score:.2f}  {document.metadata['source']}: {' '.join(document.page_content.split())}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("sync", help="make the store match a folder of notes").add_argument("folder", type=Path)
    asking = verbs.add_parser("ask", help="print the paragraphs nearest to a question")
    asking.add_argument("question")
    asking.add_argument("-k", type=int, default=3)
    options = parser.parse_args(arguments)
    try:
        if options.verb == "sync":
            sync(options.store, options.folder)
        else:
            ask(options.store, options.question, options.k)
    except knnstore.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
