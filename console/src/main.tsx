import { render } from "preact";
import { resume } from "./api/session";
import { App } from "./shell/App";
import "./styles/index.css";

resume();
render(<App />, document.getElementById("app") as HTMLElement);
