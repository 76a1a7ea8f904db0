from tools.reference import FOLDER, PAGES, generated

for name in PAGES:
    (FOLDER / name).write_text(generated(name))
