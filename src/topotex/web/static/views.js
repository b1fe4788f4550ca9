// All modules that bind elements, in the order in which they observe the state.

import "./core/navigation.js";
import "./core/jobs.js";
import "./core/label_sets.js";
import "./viewer/camera.js";
import "./viewer/gestures.js";
import "./viewer/image.js";
import "./viewer/rendering.js";
import "./viewer/image_list.js";
import "./viewer/scale_bar.js";
import "./viewer/hints.js";
import "./segment/labels.js";
import "./segment/tools.js";
import "./segment/result.js";
import "./segment/training.js";
import "./results/results.js";
import "./results/table.js";
import "./results/distributions.js";
import "./count/point.js";
import "./count/panel.js";
import "./classify/classify.js";
import "./search/indexing.js";
import "./search/search.js";
import "./search/level_lines.js";
