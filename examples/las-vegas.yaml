# SpaceNet's WorldView-3 tiles as they come: degrees, 11-bit values and centrelines as GeoJSON.
#   geofuse run examples/las-vegas.yaml --out out/las-vegas
# Change the paths to where you keep the data. Without a `test`, blocks are held out for scoring.
target: roads
sources:
  image:
    sensor: optical
    path: ../../shared/data/tasks/las-vegas/MUL
    bands: [5, 3, 2, 7]  # red, green, blue, near infrared
labels:
  path: ../../shared/data/tasks/las-vegas/roads
  width: 8
training: {crops: 2000}
