# clickforest simulate --kind histories --out histories.csv
data:
  train: histories.csv
label: click
features:
  item: categorical
  history: {kind: sequence, of: item, separator: "|"}
model: din
