# clickforest simulate --kind text --out text.csv
data:
  train: text.csv
label: click
features:
  query: text
  title: text
  match: {kind: overlap, of: [query, title]}
model: deep_crossing
