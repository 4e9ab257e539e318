# clickforest simulate --kind images --out images.csv
data:
  train: images.csv
label: click
features:
  user: categorical
  picture: {kind: image, tower: small}
model: deepctr
