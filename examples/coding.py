"""Learns from a workbook of coded answers, and writes a spreadsheet of decisions for new ones.

python examples/coding.py train examples/answers.xlsx examples/codes.csv coder.safetensors
python examples/coding.py decide examples/new_answers.csv coder.safetensors decisions.xlsx

The second step needs no torch, but needs: pip install xlsxwriter
"""

import sys

import skautkc
from skautkc.datasets import load_features
from skautkc.persistence import load_model, save_model

step, answers, source, result = sys.argv[1:]
if step == "train":
    table = load_features(answers, text_columns=["answer", "code"], as_frame=True).data
    codes = load_features(source, text_columns=["code", "title"], as_frame=True).data
    book = skautkc.Codebook(codes["code"], descriptions=codes["title"], parents="prefix")
    network = skautkc.AUTKCClassifier(codebook=book, random_state=0)
    model = skautkc.AutoAcceptClassifier(network, target_accuracy=0.95)
    save_model(model.fit(table[["answer"]], table["code"]), result)
    print(f"Expect answers for {model.answered_share_:.0%} of new rows.")
else:
    rows = load_features(answers, text_columns=["id", "answer"], as_frame=True).data
    decisions = load_model(source).decide(rows[["answer"]], k=3)
    sheet = rows.rename(columns={"answer": "text"}).join(decisions)
    # Otherwise a text that starts with "=" would become a formula, and an address a link.
    as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
    sheet.to_excel(result, index=False, engine="xlsxwriter", engine_kwargs=as_text)
