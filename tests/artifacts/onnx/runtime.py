"""Running an exported file as a user would, from a data frame."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd

import evenhand as eh


def session_of(path, threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(path, options)


def run_file(session, table):
    """The decisions and the scores."""
    table, feed = pd.DataFrame(table).rename(columns=str), {}
    for given in session.get_inputs():
        cells = table[given.name]
        if given.type == "tensor(string)":
            texts = ["" if pd.isna(cell) else str(cell) for cell in cells]
            feed[given.name] = np.array(texts, object)[:, None]
        else:
            feed[given.name] = cells.to_numpy(float)[:, None]
    return session.run(["decision", "score"], feed)


def answers(model, X, S=None):
    """The same from the model's public methods."""
    if not isinstance(model, eh.FairClassifier):
        return model.predict(X), model.predict(X)
    proba = model.predict_proba(X, sensitive_features=S)
    if len(model.classes_) == 2:
        proba = proba[
            :, 1 if model.pos_label is None else list(model.classes_).index(model.pos_label)
        ]
    return model.predict(X, sensitive_features=S), proba


def assert_exports(model, path, X, S=None, within=1e-9):
    """Returns the session, once the file is valid ONNX and answers as the model does."""
    eh.export(model, path)
    onnx.checker.check_model(path, full_check=True)
    session = session_of(path)
    table = (
        X
        if S is None
        else pd.concat([pd.DataFrame(X), S.drop(columns=list(X), errors="ignore")], axis=1)
    )
    (decisions, scores), (wanted, proba) = run_file(session, table), answers(model, X, S)
    assert scores.shape == proba.shape and scores.dtype == float
    np.testing.assert_allclose(scores, proba, rtol=0, atol=within)
    if isinstance(model, eh.FairClassifier):
        assert decisions.tolist() == wanted.tolist()
    else:
        assert np.array_equal(decisions, scores)
    return session
