# clickforest simulate --out clicks.csv
data:
  train: clicks.csv
label: click
group: user
features:
  user: categorical
  item: categorical
  site: categorical
  device: categorical
  price: numeric
  position: numeric
  site_x_device: {kind: cross, of: [site, device]}
model: deepfm
