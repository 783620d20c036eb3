"""The methods that Evenhand is compared with: other libraries, and the baselines of the papers."""
